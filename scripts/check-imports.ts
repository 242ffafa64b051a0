/** Fails if a source file imports against the direction of the layout. */
import { globSync, readFileSync } from 'node:fs';
import { dirname, join, sep } from 'node:path';

const RELAY = ['protocol/', 'worker/', 'durable-objects/', 'migrations/'];
const WIRE = ['protocol/', 'client/keys/', 'client/transport/', 'client/stream/', 'client/memory.ts'];

/** The first rule whose folder holds a file says where it may import from, and which built-in modules it may not. */
const RULES = [
  { folder: 'protocol/', allowed: ['protocol/'], refusedBuiltins: /^(cloudflare:|node:(?!buffer$|crypto$))/ },
  { folder: 'worker/', allowed: RELAY },
  { folder: 'durable-objects/', allowed: RELAY },
  { folder: 'client/keys/', allowed: WIRE, refusedBuiltins: /^(cloudflare:|node:sqlite)/ },
  { folder: 'client/transport/', allowed: WIRE, refusedBuiltins: /^(cloudflare:|node:sqlite)/ },
  { folder: 'client/stream/', allowed: WIRE, refusedBuiltins: /^(cloudflare:|node:sqlite)/ },
  { folder: 'client/', allowed: ['protocol/', 'client/'], refusedBuiltins: /^cloudflare:/ },
];

const SPECIFIER = /\b(?:from |import |import\()'([^']+)'/g;
const posix = (path: string) => path.replaceAll(sep, '/');

const faults: string[] = [];
const files = globSync('{protocol,worker,durable-objects,client}/**/*.{ts,tsx}').map(posix);
for (const file of files) {
  const rule = RULES.find(({ folder }) => file.startsWith(folder));
  for (const [, specifier = ''] of readFileSync(file, 'utf8').matchAll(SPECIFIER)) {
    const target = specifier.startsWith('.') ? posix(join(dirname(file), specifier)) : undefined;
    const refused = target
      ? !rule?.allowed.some((folder) => target.startsWith(folder))
      : rule?.refusedBuiltins?.test(specifier);
    if (refused) faults.push(`${file} may not import ${specifier}`);
  }
}

console.log(faults.length > 0 ? faults.join('\n') : `The imports of ${files.length} files follow the layout.`);
process.exitCode = faults.length > 0 ? 1 : 0;
