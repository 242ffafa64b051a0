// The console in a real browser: the Chromium named by CHROMIUM, or the first on PATH. TIDEMARK_SCREENSHOTS names a
// folder for pictures of each page.
import { existsSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { chromium, type Page } from 'playwright-core';
import { expect, test } from 'vitest';
import { startRelay } from '../../client/testing.ts';
import type { ApiKey } from '../../protocol/accounts-api.ts';
import { api, WireDevice } from '../support/wire-device.ts';

const HOSTILE = '<img src=x onerror="document.title=1"> & "quotes"';

const executablePath =
  process.env.CHROMIUM ??
  (process.env.PATH ?? '')
    .split(delimiter)
    .flatMap((folder) => ['chromium', 'chromium-browser', 'google-chrome'].map((name) => join(folder, name)))
    .find(existsSync);

async function picture(page: Page, name: string): Promise<void> {
  const folder = process.env.TIDEMARK_SCREENSHOTS;
  if (folder) await page.screenshot({ path: join(folder, `${name}.png`), fullPage: true, caret: 'initial' });
}

async function signIn(page: Page, apiKey: string): Promise<void> {
  await page.getByLabel('API key').fill(apiKey);
  await Promise.all([page.waitForEvent('load'), page.getByRole('button', { name: 'Sign in' }).click()]);
}

test.skipIf(!executablePath)(
  "an account signs in and sees its own stores, under a strict policy, with users' names as text",
  async () => {
    await using local = await startRelay();
    const relay = { ...local, fetch };
    const account = await api<{ id: string; apiKey: string }>(relay, relay.apiKey, 'POST /v1/accounts', {
      name: 'Acme <b>',
      maxStoreBytes: 2 ** 21,
    });
    const owner = await WireDevice.found(relay, { token: account.apiKey, name: HOSTILE });
    await WireDevice.found(relay, { token: account.apiKey, name: 'field-notes' });
    const foreign = await WireDevice.found(relay, { name: 'not ours' });
    const writer = await owner.addDevice();
    await writer.pull();
    await owner.append(...owner.segments(40, 20_000));
    await owner.pull();

    await using browser = await chromium.launch({ executablePath, args: ['--disable-quic', '--disable-gpu'] });
    const page = await browser.newPage({ viewport: { width: 1100, height: 600 } });
    const violations: string[] = [];
    const urls: string[] = [];
    page.on('console', (message) => /Content.Security.Policy/i.test(message.text()) && violations.push(message.text()));
    page.on('request', (request) => urls.push(request.url()));

    const response = await page.goto(`${relay.url}/console`);
    expect(response?.headers()['content-security-policy']).toMatch(
      /^default-src 'none'; style-src 'sha256-[^']+'; form-action 'self'/,
    );
    await signIn(page, 'tmk_wrong');
    expect(await page.getByRole('alert').textContent()).toContain('not known');
    await picture(page, 'sign-in');

    await signIn(page, account.apiKey);
    expect((await page.locator('tbody a').allTextContents()).sort()).toEqual([HOSTILE, 'field-notes']);
    await picture(page, 'stores');
    await page.getByRole('link', { name: HOSTILE }).click();
    await page.waitForURL(`**/${owner.store}`);
    expect(await page.locator('h1').textContent()).toBe(HOSTILE);
    expect(await page.locator('img, script').count()).toBe(0);
    expect(await page.locator('dd').allInnerTexts()).toEqual([
      '43',
      expect.stringMatching(/KiB of 2 MiB$/),
      'at 1, 100 B, just now',
    ]);
    expect(await page.locator('tr', { hasText: writer.replica }).innerText()).toContain('40 behind');
    expect((await page.locator('svg g .in').first().boundingBox())?.height).toBeGreaterThan(0);
    await picture(page, 'store');
    await page.emulateMedia({ colorScheme: 'dark' });
    await page.setViewportSize({ width: 400, height: 700 });
    await picture(page, 'store-dark-narrow');

    expect(violations).toEqual([]);
    await expect(page.addScriptTag({ content: 'document.title = "ran"' })).rejects.toThrow(/Content Security Policy/);
    expect(JSON.stringify([urls, await page.context().cookies()])).not.toContain(account.apiKey);
    expect((await page.goto(`${relay.url}/console/stores/${foreign.store}`))?.status()).toBe(404);

    await Promise.all([page.waitForEvent('load'), page.getByRole('button', { name: 'Sign out' }).click()]);
    await signIn(page, account.apiKey);
    const [key] = await api<ApiKey[]>(relay, relay.apiKey, `GET /v1/accounts/${account.id}/keys`);
    await api(relay, relay.apiKey, `DELETE /v1/accounts/${account.id}/keys/${key.id}`);
    expect((await page.reload())?.status()).toBe(401);
  },
);
