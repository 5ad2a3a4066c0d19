"""Runs and results as they show in a notebook."""

from collections.abc import Sequence

import jinja2

from jaxdial.run import cells

MOST_ROWS = 60
# The class names keep MathJax from reading dollar signs as TeX.
_TEMPLATE = jinja2.Template(
    """<div class="tex2jax_ignore mathjax_ignore"><p>{{ caption }}</p>
{% if rows %}<table>
<thead><tr>{% for name in rows[0] %}<th>{{ name }}</th>{% endfor %}</tr></thead>
<tbody>{% for row in rows[1:] %}
<tr>{% for cell in row %}<td>{{ cell }}</td>{% endfor %}</tr>{% endfor %}
</tbody></table><p>± {{ note }}</p>{% endif %}
{% if hidden > 0 %}<p>{{ hidden }} more settings are in <code>summary()</code>.</p>{% endif %}
</div>""",
    autoescape=True,
)


def html(caption: str, rows: Sequence[cells.Row]) -> str:
    shown = cells.table(rows[:MOST_ROWS])
    hidden, note = len(rows) - MOST_ROWS, cells.error_note(rows)
    return _TEMPLATE.render(caption=caption, rows=shown, hidden=hidden, note=note)
