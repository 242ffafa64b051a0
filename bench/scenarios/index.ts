// Every scenario by name.
import { billing } from './billing/billing.ts';
import { growth } from './growth.ts';
import { holds } from './holds.ts';
import { idle } from './idle.ts';
import { REBASES } from './rebase.ts';
import type { Scenario } from './scenario.ts';
import { SIZES } from './sizes.ts';
import { tinySegments } from './tiny-segments.ts';
import { upkeep } from './upkeep.ts';
import { WORKLOADS } from './workloads.ts';
import { WRITER_SCENARIOS } from './writers.ts';

export const SCENARIOS: Record<string, Scenario> = {
  ...WORKLOADS,
  'tiny-segments': tinySegments,
  ...WRITER_SCENARIOS,
  growth,
  ...SIZES,
  idle,
  holds,
  billing,
  upkeep,
  ...REBASES,
};
