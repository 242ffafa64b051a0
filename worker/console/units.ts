const BYTE_UNITS = ['B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB'];
const SPANS = [
  ['day', 86_400_000],
  ['hour', 3_600_000],
  ['minute', 60_000],
] as const;

export const formatCount = (count: number) => count.toLocaleString('en', { maximumFractionDigits: 1 });
export const formatTime = (ms: number) => `${new Date(ms).toISOString().slice(0, 16).replace('T', ' ')} UTC`;

export function formatBytes(bytes: number): string {
  const power = Math.floor(Math.log2(Math.max(1, bytes)) / 10);
  return `${formatCount(bytes / 1024 ** power)} ${BYTE_UNITS[power]}`;
}

export function formatAgo(elapsedMs: number): string {
  const span = SPANS.find(([, spanMs]) => elapsedMs >= spanMs);
  return span ? new Intl.RelativeTimeFormat('en').format(-Math.floor(elapsedMs / span[1]), span[0]) : 'just now';
}
