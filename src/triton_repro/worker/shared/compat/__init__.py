"""All that differs between Triton releases and forks. It detects features, never version numbers.

modules.py       where Triton keeps its parts
front_end.py     jit functions, and the source objects that `compile` takes
environment.py   the compiler's switches and tools
pipeline.py      stages, passes and printed IR
kernels.py       compiled kernels and their cache
"""

from .environment import (
    OPTIONS_FROM_KNOBS,
    case_environment,
    changes_to_the_compiler,
    chosen_programs,
    use_environment,
    variable_text,
)
from .front_end import (
    SourceFacts,
    accepts_annotated_globals,
    class_as_written,
    is_aggregate,
    is_jit,
    is_plain_tuple,
    jit_decorator,
    jit_settings,
    language_of,
    make_source,
    source_and_options,
    source_facts,
    symbol_of,
    visible_names,
)
from .kernels import (
    allocates,
    build_launcher,
    count_as_a_driver,
    keep_the_cache_in,
    launcher_attribute,
    launcher_parameters,
    metadata_of,
    resources_in,
    resources_in_module,
    skip_hashing_the_library,
    skip_loading,
    wait_for,
)
from .modules import backend_scopes, code_generator, compiler_module, gpu_target, jit_module, native
from .pipeline import (
    pass_bindings,
    pipeline_in_reproducer,
    pipeline_text,
    printed,
    text_between_passes,
    text_without_locations,
    watch_stages,
    watch_tool_flags,
)

__all__ = [
    "OPTIONS_FROM_KNOBS",
    "SourceFacts",
    "accepts_annotated_globals",
    "allocates",
    "backend_scopes",
    "build_launcher",
    "case_environment",
    "changes_to_the_compiler",
    "chosen_programs",
    "class_as_written",
    "code_generator",
    "compiler_module",
    "count_as_a_driver",
    "gpu_target",
    "is_aggregate",
    "is_jit",
    "is_plain_tuple",
    "jit_decorator",
    "jit_module",
    "jit_settings",
    "keep_the_cache_in",
    "language_of",
    "launcher_attribute",
    "launcher_parameters",
    "make_source",
    "metadata_of",
    "native",
    "pass_bindings",
    "pipeline_in_reproducer",
    "pipeline_text",
    "printed",
    "resources_in",
    "resources_in_module",
    "skip_hashing_the_library",
    "skip_loading",
    "source_and_options",
    "source_facts",
    "symbol_of",
    "text_between_passes",
    "text_without_locations",
    "use_environment",
    "variable_text",
    "visible_names",
    "wait_for",
    "watch_stages",
    "watch_tool_flags",
]
