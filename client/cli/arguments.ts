// Parsers of option values. What they throw, commander reports as wrong usage.
import { InvalidArgumentError } from 'commander';
import { TIME_UNITS } from './text.ts';

const BYTE_UNITS = {
  '': 1,
  b: 1,
  kb: 1e3,
  mb: 1e6,
  gb: 1e9,
  tb: 1e12,
  kib: 2 ** 10,
  mib: 2 ** 20,
  gib: 2 ** 30,
  tib: 2 ** 40,
};

function quantity(units: Record<string, number>, example: string, { min = 0, max = Number.MAX_SAFE_INTEGER } = {}) {
  return (text: string): number => {
    const [, amount, unit = ''] = /^(\d+(?:\.\d+)?) ?([a-z]*)$/.exec(text.toLowerCase()) ?? [];
    const value = Number(amount) * units[unit];
    if (!(value >= min && value <= max) || (units[unit] === 1 && !Number.isInteger(value))) {
      throw new InvalidArgumentError(`Give ${example}.`);
    }
    return Math.round(value);
  };
}

export const parseCount = quantity({ '': 1 }, 'a whole number');
export const parsePort = quantity({ '': 1 }, 'a port from 0 to 65535', { max: 65_535 });
export const parseSize = quantity(BYTE_UNITS, 'a size such as 500MB or 2GiB');
export const parseDuration = quantity(TIME_UNITS, 'a duration such as 90s, 15m, 12h or 7d', { min: 1 });

export const repeatable = (value: string, earlier: string[] = []): string[] => [...earlier, value];

export function parseReference(text: string, earlier: Record<string, string> = {}): Record<string, string> {
  const [, column, parent] = /^(.+\..+)=(.+)$/.exec(text) ?? [];
  if (!parent) throw new InvalidArgumentError('Give it as TABLE.COLUMN=PARENT.');
  return { ...earlier, [column]: parent };
}
