import { h } from './dom.js';
import { count, duration } from './format.js';
import uPlot from './uplot.js';

const plots = new Map();

const sizeOf = (element) => ({ width: element.clientWidth, height: element.clientHeight });

const resizes = new ResizeObserver((entries) => {
  for (const { target } of entries) plots.get(target).setSize(sizeOf(target));
});

/** For when the page that has them is left. */
export function destroyCharts() {
  resizes.disconnect();
  for (const plot of plots.values()) plot.destroy();
  plots.clear();
}

matchMedia('(prefers-color-scheme: dark)').addEventListener('change', () => {
  for (const plot of plots.values()) plot.redraw();
});

function createPlot(element, group) {
  const colour = (name) => () => getComputedStyle(element).getPropertyValue(name);
  const readout = document.createElement('span');
  readout.className = 'readout';
  const showCursor = ({ cursor: { idx }, data: [ages, values] }) => {
    const when = ages[idx] < 0 ? `${duration(-1000 * ages[idx])} ago` : 'now';
    readout.textContent = values[idx] === undefined ? '' : `${count(values[idx])} · ${when}`;
  };
  const plot = new uPlot(
    {
      ...sizeOf(element),
      padding: [2, 0, 1, 0],
      legend: { show: false },
      cursor: { y: false, points: { show: false }, drag: { x: false }, sync: { key: group } },
      scales: { x: { time: false } },
      axes: [{ show: false }, { show: false }],
      series: [
        {},
        { stroke: colour('--line'), fill: colour('--area'), width: 1.5, points: { show: false } },
      ],
      hooks: { setCursor: [showCursor] },
    },
    [[], []],
    element,
  );
  element.append(readout);
  plots.set(element, plot);
  resizes.observe(element);
  return plot;
}

/** A value a second, ending now. The top is `ceiling` or the peak. A `group` shares one cursor. */
export function chart({ label, values, seconds, ceiling = 1, group }) {
  const peak = Math.max(0, ...values);
  function mount(element) {
    const plot = plots.get(element) ?? createPlot(element, group);
    plot.batch(() => {
      plot.setData([values.map((_, index) => index + 1 - values.length), values], false);
      plot.setScale('x', { min: 1 - seconds, max: 0 });
      plot.setScale('y', { min: 0, max: Math.max(peak, ceiling) });
    });
  }
  const description = `${label}: at most ${count(peak)} in the last ${duration(seconds * 1000)}`;
  const tone = peak > 0 ? 'chart' : 'chart flat';
  return h('div', { class: tone, role: 'img', 'aria-label': description, mount });
}
