// Gives each signed-in user a ticket for one store. The API key stays here, and the store's keys never come here.
import { createServer } from 'node:http';
import { Admin } from 'tidemark/admin';

const relay = process.env.TIDEMARK_RELAY;
const admin = new Admin({ relay, apiKey: process.env.TIDEMARK_API_KEY });

// This stands in for the application's own sign-in.
const USERS = new Map([
  ['Bearer ada-token', 'ada'],
  ['Bearer grace-token', 'grace'],
]);

async function answer({ method, url, headers }) {
  if (method !== 'POST' || url !== '/ticket') return [404, { error: 'No such route.' }];
  const user = USERS.get(headers.authorization);
  if (!user) return [401, { error: 'Sign in first.' }];
  // A name is unique in its account, so no user can make a second store.
  const { ticket } = await admin.createTicket({ name: `user-${user}`, ttlMs: 5 * 60_000 });
  return [200, { relay, ticket }];
}

const server = createServer(async (request, response) => {
  const [status, body] = await answer(request).catch((error) => [502, { error: error.message }]);
  response.writeHead(status, { 'content-type': 'application/json' }).end(JSON.stringify(body));
});
server.listen(process.env.PORT ?? 3000, '127.0.0.1', () => console.log(`http://127.0.0.1:${server.address().port}`));
