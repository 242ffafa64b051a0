import { create, join, open } from 'tidemark';

/** Opens the replica. On a file's first run it joins the store that TIDEMARK_INVITE names, or else makes one. */
export async function connect(db, settings = {}) {
  try {
    return await open(db);
  } catch (error) {
    if (error.kind !== 'not-synced') throw error;
  }
  const { TIDEMARK_INVITE: code, TIDEMARK_RELAY: relay, TIDEMARK_API_KEY: apiKey } = process.env;
  if (code) return join(db, code);
  const store = await create(db, { relay, apiKey, ...settings });
  console.error(`Keep this recovery code secret: ${store.recoveryCode}`);
  return store;
}
