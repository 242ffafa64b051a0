// One JSON line for each event. Callers pass ids and numbers, never a header, a query or a body.

type Fields = Record<string, string | number | undefined>;

export function log(event: string, fields: Fields): void {
  console.log(JSON.stringify({ level: 'info', event, ...fields }));
}

export function logFailure(event: string, error: unknown, fields: Fields): void {
  // drizzle's own message lists the query's parameters, key hashes among them; its cause says what went wrong.
  const root = error instanceof Error && error.cause instanceof Error ? error.cause : error;
  console.error(
    JSON.stringify({ level: 'error', event, ...fields, error: root instanceof Error ? root.stack : String(root) }),
  );
}
