import { createHash } from 'node:crypto';

export const STYLE = `
:root { color-scheme: light dark; --ink: #17242b; --soft: #56666f; --line: #d9e1e5; --page: #f5f8f9; --card: #fff;
  --in: #0b7285; --out: #d9822b; --bad: #b42318; }
@media (prefers-color-scheme: dark) { :root { --ink: #e4edf1; --soft: #9aabb4; --line: #2c3a42; --page: #10181c;
  --card: #182329; --in: #4cc3d9; --out: #f0a35c; --bad: #ff8a80; } }
* { box-sizing: border-box; }
body { margin: 0; background: var(--page); color: var(--ink); font: 15px/1.5 system-ui, sans-serif; }
header { display: flex; justify-content: space-between; align-items: center; min-height: 3.4rem; padding: 0 1.5rem;
  background: var(--card); border-bottom: 1px solid var(--line); }
header a { color: inherit; font-weight: 700; text-decoration: none; }
main { max-width: 64rem; margin: 0 auto; padding: 1.5rem; }
h1 { margin: 0; font-size: 1.5rem; overflow-wrap: anywhere; }
h2 { margin: 2rem 0 .5rem; font-size: 1.05rem; }
a { color: var(--in); }
p { margin: .25rem 0 1rem; color: var(--soft); overflow-wrap: anywhere; }
code { font: .9em ui-monospace, monospace; }
.card, dl > div { background: var(--card); border: 1px solid var(--line); border-radius: 8px; }
.card { overflow-x: auto; }
.card > p { margin: 1rem; }
table { width: 100%; border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: .55rem 1rem; text-align: left; white-space: nowrap; }
td:first-child { max-width: 22rem; overflow: hidden; text-overflow: ellipsis; }
th, dt { color: var(--soft); font-size: .85rem; font-weight: 500; }
td { border-top: 1px solid var(--line); }
dl { display: grid; grid-template-columns: repeat(auto-fit, minmax(14rem, 1fr)); gap: 1rem; margin: 0; }
dl > div { padding: .75rem 1rem; }
dd { margin: 0; font-size: 1.1rem; }
meter { width: 5rem; margin-right: .5rem; }
/* On a narrow screen the chart scrolls, and starts at its newest end. */
.card:has(svg) { direction: rtl; }
svg { direction: ltr; display: block; width: 100%; min-width: 40rem; }
svg text { fill: var(--soft); font-size: 12px; }
svg line { stroke: var(--line); }
.in { fill: var(--in); } .out { fill: var(--out); } .bad { color: var(--bad); }
.sign-in { display: grid; gap: .6rem; max-width: 24rem; margin: 4rem auto; padding: 1.5rem; }
.sign-in > p { margin: 0; }
input, button { padding: .4rem .8rem; border: 1px solid var(--line); border-radius: 6px; background: var(--page);
  color: inherit; font: inherit; }
button { cursor: pointer; }
`;

/** Lets the content security policy allow this one style sheet and nothing else. */
export const STYLE_SOURCE = `'sha256-${createHash('sha256').update(STYLE).digest('base64')}'`;
