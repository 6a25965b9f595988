CASES = {
    "a *b* **c *d*** ~~e~~ `f*g*`": "<p>a <em>b</em> <strong>c <em>d</em></strong> <del>e</del> <code>f*g*</code></p>",
    "snake_case_name, 2 * 3 * 4, \\*x\\*\n_it_": "<p>snake_case_name, 2 * 3 * 4, *x*<br><em>it</em></p>",
    "# Title\n---\n> said": "<h3>Title</h3><hr><blockquote><p>said</p></blockquote>",
    "3. one\n   - [x] sub\n\n4. two\nafter": (
        '<ol start="3"><li>one<ul><li>☑ sub</li></ul></li><li>two</li></ol><p>after</p>'
    ),
    "```py\n<b>\n\n**still coming": "<pre><code>&lt;b&gt;\n\n**still coming</code></pre>",
    "Sums:\n|a|b|\n|-|-|\n|1 \\| 2|`3`|": (
        "<p>Sums:</p><div><table><thead><tr><th>a</th><th>b</th></tr></thead>"
        "<tbody><tr><td>1 | 2</td><td><code>3</code></td></tr></tbody></table></div>"
    ),
    "[x](https://a.test/p_(q)) or https://b.test/c_d_e.": (
        '<p><a href="https://a.test/p_(q)">x</a> or <a href="https://b.test/c_d_e">https://b.test/c_d_e</a>.</p>'
    ),
}
RENDER = """async (texts) => {
  const { markdown } = await import("./studio/ui/markdown.js");
  return texts.map((text) => {
    const shown = markdown(text, "run");
    for (const element of shown.querySelectorAll("*"))
      for (const name of element.getAttributeNames())
        if (!["href", "start"].includes(name)) element.removeAttribute(name);
    return [...shown.children].map((block) => block.innerHTML).join("");
  });
}"""


def test_what_models_write_is_read_and_deep_nesting_is_survived(page, tenant, visit):
    visit("#/runs")
    assert dict(zip(CASES, page.evaluate(RENDER, list(CASES)), strict=True)) == CASES
    hostile = [unit * 10_000 + "end" for unit in ("> ", "- ", "[", "*a ", "**_", "`a ``")]
    assert all("end" in shown for shown in page.evaluate(RENDER, hostile))
