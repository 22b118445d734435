{% macro text_of(entries) %}
{% for entry in entries %}
{{ entry.line }}
{% if entry.details %}
{{ entry.details }}
{% endif %}
{% endfor %}
{% endmacro %}
<?xml version="1.0" encoding="utf-8"?>
<!-- Written by triton-repro {{ version }} -->
<testsuites name="repro scan">
{% for run, cases in suites %}
  {% set name = run.target ~ ", Triton " ~ run.triton %}
  {% set results = cases | map(attribute="result") | list %}
<testsuite name="{{ name }}" tests="{{ cases | length }}" failures="{{ results.count('failure') }}" errors="{{ results.count('error') }}" skipped="{{ results.count('skipped') }}">
  {% for case in cases %}
<testcase classname="{{ name }}" name="{{ case.name }}">
    {%- if case.result == "skipped" -%}
<skipped message="{{ case.reasons[0].line }}">{{ text_of(case.reasons) }}</skipped>
    {%- elif case.result -%}
<{{ case.result }} type="{{ case.reasons[0].type }}" message="{{ case.reasons[0].line }}">{{ text_of(case.reasons) }}</{{ case.result }}>
    {%- endif %}
    {% if case.notes -%}
<system-out>{{ text_of(case.notes) }}</system-out>
    {%- endif %}
</testcase>
  {% endfor %}
  {% if scan.trimmed %}
<system-out>{{ words.trimming(scan) }}</system-out>
  {% endif %}
</testsuite>
{% endfor %}
</testsuites>
