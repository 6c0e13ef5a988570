// A figure is drawn when its section is first open, so a report of many comparisons loads quickly.
function drawOpenFigures() {
  for (const plot of document.querySelectorAll(".plot:not(.js-plotly-plot)")) {
    if (plot.closest("details:not([open])")) continue;
    const { data, layout } = JSON.parse(plot.nextElementSibling.textContent);
    Plotly.newPlot(plot, data, layout, {
      responsive: true,
      displaylogo: false,
      modeBarButtons: [["toImage", "resetScale2d"]],
      toImageButtonOptions: { format: "svg" },
    });
  }
}
document.addEventListener("toggle", drawOpenFigures, true);
drawOpenFigures();
