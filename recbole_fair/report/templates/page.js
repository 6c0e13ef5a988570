// A figure is saved as it stands in the page, with its whole legend.
for (const button of document.querySelectorAll(".download")) {
  button.addEventListener("click", () => {
    const figure = button.closest("figure");
    const svg = new XMLSerializer().serializeToString(figure.querySelector("svg"));
    const link = document.createElement("a");
    link.href = `data:image/svg+xml;charset=utf-8,${encodeURIComponent(svg)}`;
    link.download = `${figure.dataset.name}.svg`;
    link.click();
  });
}

// A search box shows the rows whose name holds the text, whatever its case and accents.
const simplified = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase().trim();
for (const box of document.querySelectorAll("input[type=search]")) {
  const table = box.parentElement;
  const rows = [...table.querySelectorAll("tbody tr")];
  const names = rows.map((row) => simplified(row.cells[0].textContent));
  const show = (most) => {
    const text = simplified(box.value);
    const exact = rows.filter((_, place) => names[place] === text);
    const partial = rows.filter((_, place) => names[place] !== text && names[place].includes(text));
    const matches = [...exact, ...partial];
    const shown = new Set(matches.slice(0, most));
    for (const row of rows) row.hidden = !shown.has(row);
    const count = `${shown.size.toLocaleString("en")} of ${matches.length.toLocaleString("en")} are shown.`;
    table.querySelector("[role=status]").textContent = matches.length ? count : "No name holds this text.";
    table.querySelector(".all").hidden = shown.size === matches.length;
  };
  box.addEventListener("input", () => show(Number(box.dataset.rows)));
  table.querySelector(".all").addEventListener("click", () => show(rows.length));
}

// A link to something folded unfolds it.
for (const link of document.querySelectorAll("a[href^='#']")) {
  link.addEventListener("click", () => {
    const folded = document.querySelector(`details${link.hash}, ${link.hash} > details`);
    if (folded) folded.open = true;
  });
}

// Paper cannot be clicked on, so it gets what is folded too.
let unfolded = [];
addEventListener("beforeprint", () => {
  unfolded = [...document.querySelectorAll("details:not([open]):not(.unprinted)")];
  for (const details of unfolded) details.open = true;
});
addEventListener("afterprint", () => {
  for (const details of unfolded) details.open = false;
});
