// A new recovery code waits in the key folder until the application has had its chance to show or save it.
// Erasing it any earlier would leave a moment at which a kill loses the code for good.

export interface Handover {
  readonly recoveryCode: string;
  /** Erases the code's secret from the key folder. */
  settle(): void;
}

export interface HandoverOptions {
  /** Shows or saves the recovery code. Until it has resolved once, each `create` or `open` of the file calls it again. */
  onRecoveryCode?: (code: string) => unknown;
}

/** With no callback, the application has the code for the rest of this turn of the event loop, or until it exits. */
export async function handOver({ recoveryCode, settle }: Handover, { onRecoveryCode }: HandoverOptions): Promise<void> {
  if (onRecoveryCode) {
    await onRecoveryCode(recoveryCode);
    return settle();
  }
  const onExit = (status: number) => status === 0 && settle();
  process.once('exit', onExit);
  setImmediate(() => {
    process.off('exit', onExit);
    settle();
  });
}
