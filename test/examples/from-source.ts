// Preloaded into a program, this gives it the library's source for `tidemark`, so that no test meets a stale build.
import { registerHooks } from 'node:module';

registerHooks({
  resolve(specifier, context, next) {
    const [name, entry = 'index'] = specifier.split('/');
    const isOurs = name === 'tidemark' && entry !== 'package.json';
    return next(isOurs ? new URL(`../../client/${entry}.ts`, import.meta.url).href : specifier, context);
  },
});
