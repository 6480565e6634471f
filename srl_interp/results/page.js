// Plotly takes longer to start than all the rest of the page, so it is kept as text until a figure needs it.
const startPlotly = () =>
  document.head.append(Object.assign(document.createElement("script"), { text: document.getElementById("plotly").text }));

const phone = matchMedia("(max-width: 800px)");
const contentOf = (figure) => JSON.parse(figure.querySelector("script").textContent);

const drawFigure = (figure) => {
  const { data, layout, narrow } = contentOf(figure);
  const chosen = phone.matches ? { ...narrow.layout, template: layout.template } : layout;
  if (phone.matches) data.forEach((trace, index) => (trace.textfont = narrow.fonts[index]));
  const options = { displaylogo: false, responsive: true, ...(phone.matches && { displayModeBar: false }) };
  Plotly.newPlot(figure.querySelector(".plot"), data, chosen, options);
};

// A folded section's picture is its main figure without the title and the legend, scaled down.
const drawThumbnail = (box) => {
  const { data, layout } = contentOf(box.closest("section").querySelector("figure"));
  const height = Math.max(400, layout.height - 120);
  const width = (height * box.clientWidth) / box.clientHeight;
  const margin = { t: 25, r: 25, b: 25, l: 25 };
  const bare = { ...layout, width, height, margin, title: undefined, showlegend: false };
  box.firstChild.style.transform = `scale(${box.clientWidth / width})`;
  Plotly.newPlot(box.firstChild, data, bare, { staticPlot: true });
};

// Draw each figure when it comes near the screen, and again if the screen turns from wide to narrow or back.
const watcher = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) {
    if (!isIntersecting) continue;
    watcher.unobserve(target);
    if (!window.Plotly) startPlotly();
    if (target.matches("figure")) drawFigure(target);
    else drawThumbnail(target);
  }
}, { rootMargin: "200px" });
const watch = () => document.querySelectorAll("figure, .thumbnail").forEach((place) => watcher.observe(place));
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
