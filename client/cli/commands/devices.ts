import { type Command, Option } from 'commander';
import { TidemarkError } from '../../../protocol/errors.ts';
import type { Revocation } from '../../index.ts';
import { parseDuration } from '../arguments.ts';
import { type Context, define } from '../context.ts';
import { withStore } from '../database.ts';
import { count, moment } from '../text.ts';

export function addInvite(program: Command, { out, signal }: Context): void {
  const examples = ['tidemark invite app.db', 'tidemark invite app.db --reusable --expires 30d'];
  define(program, 'invite <db>', 'print a code that lets another device join', ...examples)
    .option('--owner', 'the new device may invite and revoke too')
    .option('--reusable', 'good for any number of devices, until it expires')
    .option('--expires <duration>', 'how long it is good (default: 24h)', parseDuration)
    .addOption(new Option('--recovery', 'make one more recovery code, which never expires').conflicts('expires'))
    .action((path, { owner, reusable, expires, recovery, ...flags }) =>
      withStore(path, flags, async (store) => {
        const code = await store.invite({
          role: owner ? 'owner' : 'writer',
          reusable,
          ttlMs: expires,
          recovery,
          signal,
        });
        out.result({ code }, () => [code]);
        if (process.stdout.isTTY && !recovery) out.note('\nOn the other machine: tidemark join DB CODE');
      }),
    );
}

export function addDevices(program: Command, { out, signal }: Context): void {
  define(program, 'devices <db>', "list the store's members", 'tidemark devices app.db').action((path, flags) =>
    withStore(path, flags, async (store) => {
      const devices = await store.devices({ signal });
      const rows = devices.map(({ id, name, self, role, ephemeral, status, joinedAtMs }) => [
        id,
        self ? `${name} (this device)` : name,
        ephemeral ? `${role}, ephemeral` : role,
        status,
        moment(joinedAtMs),
      ]);
      out.result(devices, () => [{ head: ['ID', 'NAME', 'ROLE', 'STATE', 'JOINED'], rows }]);
    }),
  );
}

function describe({ device, cancelledInvites, recoveryCode }: Revocation): string[] {
  return [
    `Device ${device} is revoked, and the store has a new key.`,
    ...(cancelledInvites > 0 ? [`That cancelled ${count(cancelledInvites, 'invite')}.`] : []),
    ...(recoveryCode ? ['', 'The old recovery code no longer works. Keep this one secret:', '', recoveryCode] : []),
  ];
}

export function addRevoke(program: Command, { out, signal }: Context): void {
  const description = "remove a device, and rotate the store's key";
  define(program, 'revoke <db> <device>', description, 'tidemark revoke app.db 5be1a09c44d7f238').action(
    (path, device, flags) =>
      withStore(path, flags, async (store) => {
        const print = (revocation: Revocation) => out.result(revocation, () => describe(revocation));
        const onRecoveryCode = async (_: string, revocation: Revocation) => {
          print(revocation);
          if (!(await out.flush())) throw new TidemarkError('aborted', 'The new recovery code could not be printed.');
        };
        const revocation = await store.revoke(device, { signal, onRecoveryCode });
        if (!revocation.recoveryCode) print(revocation);
      }),
  );
}
