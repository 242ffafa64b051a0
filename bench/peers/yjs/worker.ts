import { routePartykitRequest } from 'partyserver';
import { YServer } from 'y-partyserver';
import { applyUpdate } from 'yjs';

export class Room extends YServer {
  /** `onSave` comes seconds late. This listener precedes the broadcast, which then waits until the update is durable. */
  override async onLoad(): Promise<void> {
    const { sql } = this.ctx.storage;
    sql.exec('CREATE TABLE IF NOT EXISTS updates(data BLOB)');
    for (const { data } of sql.exec('SELECT data FROM updates ORDER BY rowid')) {
      applyUpdate(this.document, new Uint8Array(data as ArrayBuffer));
    }
    this.document.on('update', (update: Uint8Array) => sql.exec('INSERT INTO updates VALUES (?)', update));
  }
}

export default { fetch: routePartykitRequest };
