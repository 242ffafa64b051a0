import { create, join, open } from 'tidemark';

const onRecoveryCode = (code) => console.error(`Keep this recovery code secret: ${code}`);

/** Opens the replica. On a file's first run it joins the store that TIDEMARK_INVITE names, or else makes one. */
export async function connect(db, settings = {}) {
  try {
    return await open(db, { onRecoveryCode });
  } catch (error) {
    if (error.kind !== 'not-synced') throw error;
  }
  const { TIDEMARK_INVITE: code, TIDEMARK_RELAY: relay, TIDEMARK_API_KEY: apiKey } = process.env;
  if (code) return join(db, code);
  return create(db, { relay, apiKey, onRecoveryCode, ...settings });
}
