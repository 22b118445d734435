<?xml version="1.0" encoding="utf-8"?>
<!-- Written by triton-repro {{ version }} -->
<testsuites name="repro scan">
{% for run, cases in suites %}
{% set name = run.target ~ ", Triton " ~ run.triton %}
<testsuite name="{{ name }}" tests="{{ cases | length }}" failures="{{ cases | selectattr('failures') | list | length }}" errors="0" skipped="{{ cases | rejectattr('failures') | selectattr('skipped') | list | length }}">
{% for case in cases %}
<testcase classname="{{ name }}" name="{{ case.name }}">
{%- if case.failures %}<failure type="{{ case.failures[0][0] }}" message="{{ case.failures[0][1] }}">
{%- for _, line, details in case.failures %}{{ line }}
{{ details }}
{% endfor %}</failure>
{%- elif case.skipped %}<skipped message="{{ case.skipped }}"/>
{%- endif %}
{%- if case.notes %}<system-out>{{ case.notes | join("\n") }}</system-out>{% endif %}</testcase>
{% endfor %}
</testsuite>
{% endfor %}
</testsuites>
