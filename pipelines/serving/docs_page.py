"""The page at /docs: how to call the model in service. It has no script, and loads nothing."""

import json
import shlex

import jinja2

from . import limits
from .openapi import example_row, openapi_schema, output_schema, type_in_words
from .served_model import ServedModel

_PAGE = jinja2.Environment(autoescape=True).from_string("""\
<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{{ name }}</title>
<style>
  :root { color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif }
  body { max-width: 52rem; margin: 2rem auto; padding: 0 1rem }
  pre { padding: 1rem; max-height: 20rem; overflow: auto; white-space: pre-wrap; background: #8882 }
  table { border-collapse: collapse }
  th, td { padding: .2rem 2rem .2rem 0; border-bottom: 1px solid #8884; text-align: left }
</style>
<h1>{{ name }}, version {{ model.version }}</h1>
<pre>{{ command }}</pre>
<p>A request holds up to {{ "{:,}".format(limits.MAX_ROWS) }} rows in {{ limits.MAX_BODY_BYTES // 2**20 }} MiB, or
{{ model.max_explained_rows }} rows to explain. <a href="openapi.json">openapi.json</a> has the whole schema.</p>
{% macro table(first, second, rows) %}
<table>
  <tr><th>{{ first }}</th><th>{{ second }}</th></tr>
  {%- for key, words in rows %}
  <tr><td><code>{{ key }}</code></td><td>{{ words }}</td></tr>
  {%- endfor %}
</table>
{% endmacro %}
<h2>Routes</h2>
{{ table("Route", "Purpose", routes) }}
<h2>A row</h2>
<p>Give every field, with <code>null</code> for a missing value. Other fields are ignored.</p>
{{ table("Field", "Type", features) }}
<h2>A prediction</h2>
{{ table("Field", "Type", outputs) }}
</html>
""")


def docs_page(name: str, model: ServedModel, base_url: str) -> str:
    body = json.dumps({"instances": [example_row(model)]}, ensure_ascii=False)
    routes = [
        (f"{method.upper()} {path}", operation["summary"])
        for path, operations in openapi_schema(name, model)["paths"].items()
        for method, operation in operations.items()
    ]
    return _PAGE.render(
        name=name,
        model=model,
        command=shlex.join(["curl", f"{base_url}v1/models/{name}:predict", "--data", body]),
        limits=limits,
        routes=routes,
        features=[(feature.name, type_in_words(feature)) for feature in model.card.features_to_read],
        outputs=[(column, output_schema(each)["type"]) for column, each in model.output_types.items()],
    )
