// An upload waits for room only so long, so this server's clock fires no timeout.
import { join } from 'node:path'
import t from 'tap'
import { files } from '../../dist/bench/memory-clients.js'
import { startApp } from '../../dist/src/app.js'
import { loadServerConfig } from '../../dist/src/base/config/server-config.js'
import { systemClock } from '../../dist/src/base/core/clock.js'
import { anyPortSettings, call } from '../support/cli.js'
import { tempFolder } from '../support/files.js'

const clock = {
  ...systemClock,
  after: (delayMs, callback) => (delayMs > 200 ? () => {} : systemClock.after(delayMs, callback)),
}
const cwd = tempFolder(t, files)
const settings = [
  ...anyPortSettings.map((it) => it.split('=')),
  ['request_memory_budget', '32'],
  ['max_request_size', '12000000'],
  ['max_response_size', '12000000'],
  ['state_dir', join(cwd, 'state')],
  ['log_level', 'error'],
]
const config = await loadServerConfig({
  flags: settings.map(([key, value]) => ({ key, value, origin: 'the test' })),
  env: {},
  models: [join(cwd, 'size')],
  isQuickStart: true,
})

t.test('more uploads than fit are slowed, and all are served', async (t) => {
  const app = await startApp(config, {}, undefined, clock)
  t.teardown(app.close)
  const post = (path, body) => call(app.urls.inference + path, { method: 'POST', body })
  const postTwelve = (path, body) =>
    Promise.all(Array.from({ length: 12 }, async () => (await post(path, body)).body))

  t.strictSame(
    await postTwelve('/predictions/size', Buffer.alloc(5.1e6, 'x')),
    Array(12).fill({ size: 5.1e6 }),
  )
  const instances = [{ b64: Buffer.alloc(2e6).toString('base64') }]
  t.strictSame(
    await postTwelve('/v1/models/size:predict', { instances }),
    Array(12).fill({ predictions: [{ size: 2e6 }] }),
  )
})
