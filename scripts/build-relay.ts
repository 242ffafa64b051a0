/** Puts the bundled Worker into dist/, so that `tidemark relay` runs from an installed package. */
import { writeFileSync } from 'node:fs';
import { buildBundle, PREBUILT_NAME } from '../client/relay/bundle.ts';

writeFileSync(`dist/${PREBUILT_NAME}`, JSON.stringify(await buildBundle(process.cwd())));
