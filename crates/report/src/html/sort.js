// Sorts a table by the column whose title is clicked. Cells with no figure go last either way.
for (const title of document.querySelectorAll(".sortable th")) {
  title.addEventListener("click", () => {
    const body = title.closest("table").tBodies[0];
    const sign = title.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    for (const other of title.parentNode.children) other.removeAttribute("aria-sort");
    title.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const order = (...rows) => {
      const [a, b] = rows.map((row) => row.cells[title.cellIndex]);
      const missing = (a.dataset.value === undefined) - (b.dataset.value === undefined);
      if (missing) return missing;
      if (a.dataset.value !== undefined) return sign * (a.dataset.value - b.dataset.value);
      return sign * a.textContent.localeCompare(b.textContent, "en", { numeric: true });
    };
    body.append(...[...body.rows].sort(order));
  });
}
