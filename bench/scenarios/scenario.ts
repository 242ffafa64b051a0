import type { Target, Unit } from '../harness/figure.ts';
import type { Rig } from './rig.ts';

export type Figure = [name: string, value: number, unit: Unit, target?: Target];

export interface Scenario<Size extends string = string> {
  about: string;
  /** The defaults, which `--set` and `--scale` change. */
  sizes: Record<Size, number>;
  /** True if it needs the library's events or its process, so that it can't run through the CLI. */
  libraryOnly?: true;
  /** Why it can't run on this machine, if it can't. */
  unavailable?(): string | undefined;
  /** Checks the rows that arrive, and throws if they are wrong. */
  run(rig: Rig, sizes: Record<Size, number>): Promise<Figure[]>;
}

export const scenario = <Size extends string>(definition: Scenario<Size>): Scenario => definition;
