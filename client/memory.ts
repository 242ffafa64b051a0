const LARGE_BYTES = 32 << 10;

/**
 * Frees the memory behind large buffers at once, since V8 lets about 100 MB of dead ones pile up before it collects them.
 * Every view of that memory becomes empty, so pass only what the caller made itself and gave nobody to keep.
 */
export function discard(...buffers: ArrayBufferView[]): void {
  // Node cuts what is smaller than half its pool out of that pool.
  for (const { buffer, byteLength } of buffers)
    if (byteLength >= Math.max(LARGE_BYTES, Buffer.poolSize / 2)) (buffer as ArrayBuffer).transfer(0);
}

/** As `Buffer.concat`, and discards the parts. */
export function fuse(parts: Uint8Array[]): Buffer {
  const whole = Buffer.concat(parts);
  discard(...parts);
  return whole;
}
