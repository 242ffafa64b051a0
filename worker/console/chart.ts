// A store's traffic as stacked bars, one for each hour.
import { html } from 'hono/html';
import type { StoreDetail } from '../../protocol/accounts-api.ts';
import { HOUR_MS, hourOf } from '../directory/usage.ts';
import { formatBytes, formatCount, formatTime } from './units.ts';

export const CHART_HOURS = 48;
const [LEFT, TOP, BOTTOM, STEP] = [80, 40, 200, 18];
const RIGHT = LEFT + CHART_HOURS * STEP;

export function trafficChart(traffic: StoreDetail['traffic'], nowMs: number) {
  const startMs = hourOf(nowMs) - (CHART_HOURS - 1) * HOUR_MS;
  const hours = traffic.filter(({ hourMs }) => hourMs >= startMs);
  // A power of two, so that the axis reads as round numbers of bytes.
  const topBytes = 2 ** Math.ceil(Math.log2(Math.max(1024, ...hours.map((hour) => hour.bytesIn + hour.bytesOut))));
  const height = (bytes: number) => (bytes / topBytes) * (BOTTOM - TOP);

  const bars = hours.map(({ hourMs, bytesIn, bytesOut, segments, requests }) => {
    const x = LEFT + ((hourMs - startMs) / HOUR_MS) * STEP + 2;
    const bar = (name: string, below: number, bytes: number) =>
      html`<rect class="${name}" x="${x}" y="${BOTTOM - height(below + bytes)}" width="${STEP - 4}" height="${height(bytes)}"/>`;
    const amounts = `${formatBytes(bytesIn)} in, ${formatBytes(bytesOut)} out`;
    const counts = `${formatCount(segments)} segments, ${formatCount(requests)} requests`;
    return html`<g><title>${formatTime(hourMs)}: ${amounts}, ${counts}</title>${bar('in', 0, bytesIn)}${bar('out', bytesIn, bytesOut)}</g>`;
  });
  const grid = [0, topBytes / 2, topBytes].map((bytes) => {
    const y = BOTTOM - height(bytes);
    return html`<line x1="${LEFT}" x2="${RIGHT}" y1="${y}" y2="${y}"/>
      <text x="${LEFT - 8}" y="${y + 4}" text-anchor="end">${formatBytes(bytes)}</text>`;
  });
  const times = [0, 12, 24, 36].map(
    (hour) => html`<text x="${LEFT + hour * STEP}" y="${BOTTOM + 20}">${formatTime(startMs + hour * HOUR_MS)}</text>`,
  );
  const legend = ['in', 'out'].map(
    (name, index) => html`<rect class="${name}" x="${LEFT + index * 100}" y="14" width="10" height="10"/>
      <text x="${LEFT + index * 100 + 16}" y="23">bytes ${name}</text>`,
  );
  return html`<svg viewBox="0 0 ${RIGHT + 24} ${BOTTOM + 36}" role="img" aria-label="Bytes in and out by the hour">
    ${grid}${bars}${times}${legend}<text x="${RIGHT}" y="${BOTTOM + 20}" text-anchor="end">now</text></svg>`;
}
