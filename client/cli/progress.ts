import type { CallOptions, Progress } from '../index.ts';
import type { Context } from './context.ts';
import { size } from './text.ts';

const LABELS: Record<Progress['phase'], string> = {
  upload: 'Uploading',
  download: 'Downloading',
  push: 'Sending',
  pull: 'Receiving',
};

/** Runs a long call of the library, under a progress bar if a person is watching. */
export async function withProgress<T>(
  { out, signal }: Context,
  work: (options: CallOptions) => Promise<T>,
): Promise<T> {
  if (out.isJson || !process.stderr.isTTY || process.env.TERM === 'dumb') return work({ signal });
  const { SingleBar } = (await import('cli-progress')).default;
  // With `linewrap`, the bar leaves the terminal's modes alone, so even a killed command leaves nothing to repair.
  const bar = new SingleBar({ format: '{label} [{bar}] {amount}', barsize: 30, clearOnComplete: true, linewrap: true });
  let current: Progress['phase'] | undefined;
  const onProgress = ({ phase, done, total }: Progress) => {
    const show = phase === 'upload' || phase === 'download' ? size : String;
    const payload = { label: LABELS[phase], amount: `${show(done)} of ${show(total)}` };
    if (phase !== current) bar.start(total, done, payload);
    current = phase;
    bar.setTotal(total);
    bar.update(done, payload);
  };
  return work({ signal, onProgress }).finally(() => bar.stop());
}
