<?xml version="1.0" encoding="utf-8"?>
<!-- Written by triton-repro {{ version }} -->
<testsuites name="repro scan">
{% for run, cases in suites %}
  {% set name = run.target ~ ", Triton " ~ run.triton %}
  {% set failures = cases | selectattr("failures") | list | length %}
  {% set skipped = cases | selectattr("skipped") | list | length %}
<testsuite name="{{ name }}" tests="{{ cases | length }}" failures="{{ failures }}" errors="0" skipped="{{ skipped }}">
  {% for case in cases %}
<testcase classname="{{ name }}" name="{{ case.name }}">
    {%- if case.failures -%}
<failure type="{{ case.failures[0].failure_type }}" message="{{ case.failures[0].line }}">
      {%- for failure in case.failures %}
{{ failure.line }}
{{ failure.details }}
      {% endfor %}
</failure>
    {%- elif case.skipped -%}
<skipped message="{{ case.skipped }}"/>
    {%- endif %}
    {% if case.notes -%}
<system-out>{{ case.notes | join("\n") }}</system-out>
    {%- endif %}
</testcase>
  {% endfor %}
</testsuite>
{% endfor %}
</testsuites>
