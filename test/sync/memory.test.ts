import { expect, test } from 'vitest';
import { discard, fuse } from '../../client/memory.ts';

test('a large buffer is freed, and a small one keeps the pool that it shares', () => {
  const [large, small, neighbour] = [Buffer.alloc(1 << 20), Buffer.from('small'), Buffer.from('neighbour')];
  discard(large, small);
  expect([large.buffer.detached, `${small}`, `${neighbour}`]).toEqual([true, 'small', 'neighbour']);
});

test('fused parts keep their bytes', () => {
  const parts = [Buffer.from('a'), Buffer.alloc(1 << 20, 'b')];
  expect(`${fuse(parts)}`).toBe(`a${'b'.repeat(1 << 20)}`);
});
