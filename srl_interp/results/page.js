// Plotly takes longer to start than all the rest of the page, so it is kept as text until a figure needs it.
const startPlotly = () =>
  document.head.append(Object.assign(document.createElement("script"), { text: document.getElementById("plotly").text }));

// Draw each figure when it comes near the screen, and again if the screen turns from wide to narrow or back.
const phone = matchMedia("(max-width: 800px)");
const watcher = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) {
    if (!isIntersecting) continue;
    watcher.unobserve(target);
    const { data, layout, narrow } = JSON.parse(target.querySelector("script").textContent);
    const chosen = phone.matches ? { ...narrow.layout, template: layout.template } : layout;
    if (phone.matches) data.forEach((trace, index) => (trace.textfont = narrow.fonts[index]));
    const options = { displaylogo: false, responsive: true, ...(phone.matches && { displayModeBar: false }) };
    if (!window.Plotly) startPlotly();
    Plotly.newPlot(target.querySelector(".plot"), data, chosen, options);
  }
}, { rootMargin: "200px" });
const watch = () => document.querySelectorAll("figure").forEach((figure) => watcher.observe(figure));
phone.addEventListener("change", watch);
watch();

// A link to a section opens it.
const reveal = (hash) => document.getElementById(hash.slice(1))?.querySelector("details").setAttribute("open", "");
document.querySelectorAll("#overview a").forEach((link) => link.addEventListener("click", () => reveal(link.hash)));
reveal(location.hash);

// Sort and filter the overview. A cell that starts with a signed number sorts by it, and empty cells go last.
const overview = document.getElementById("overview");
if (overview) {
  const body = overview.tBodies[0];
  const headings = [...overview.tHead.rows[0].cells];
  const compare = (a, b) =>
    /^[+-]/.test(a) && /^[+-]/.test(b) ? parseFloat(a) - parseFloat(b) : a.localeCompare(b, "en", { numeric: true });
  headings.forEach((heading, column) => heading.addEventListener("click", () => {
    const sign = heading.ariaSort === "ascending" ? -1 : 1;
    headings.forEach((other) => other.removeAttribute("aria-sort"));
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
    const text = (row) => row.cells[column].textContent;
    body.append(...[...body.rows].sort((a, b) => !text(a) - !text(b) || sign * compare(text(a), text(b))));
  }));
  document.getElementById("filter").addEventListener("input", ({ target }) => {
    const words = target.value.toLowerCase().split(/\s+/);
    for (const row of body.rows) {
      const link = row.querySelector("a");
      const text = [link.title, ...[...row.cells].map((cell) => cell.textContent)].join(" ").toLowerCase();
      row.hidden = document.querySelector(link.hash).hidden = !words.every((word) => text.includes(word));
    }
  });
}
