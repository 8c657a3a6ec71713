// What a start does with loads that hang, and with what a kill cut short.
import { rmSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { openGate, until } from '../support/control.js'
import { affine } from '../support/graphs.js'
import { webHost } from '../support/web-host.js'
import { asJob, jobResult } from '../support/workflows.js'
import { flow, pair, start, version } from './support.js'

t.test('what hangs at a start keeps no port shut, and can be unregistered', async (t) => {
  const host = await webHost(t, { '/a.onnx': affine() })
  const files = { ...pair('m', { initialize: 'gate' }), ...flow('store/w', '') }
  const first = await start(t, [], { files })
  await first.calls(`POST /models?url=${host.url}/a.onnx`, 'POST /workflows?url=w')
  host.routes['/a.onnx'] = () => {}
  rmSync(join(first.cwd, 'store/w'), { recursive: true })

  const next = await first.restart(['--models', 'm1,m2'], { until: /^Listening/ })
  t.equal(await next.says('m'), 'v1')
  const unloaded = { code: 503, message: /is registered, but not loaded$/ }
  t.match((await next.predict('a', 'x')).body, unloaded)
  t.match((await next.manage('GET', '/models/a/all')).body, unloaded)
  t.match((await next.run('w', 'x')).body, unloaded)
  await next.calls('DELETE /models/a', 'DELETE /workflows/w', 'DELETE /models/m/2.0')
  await next.logged(/^Ready/)
  t.strictSame(
    [await next.says('m'), (await next.predict('a', 'x')).status, (await next.run('w')).status],
    ['v1', 404, 404],
  )
})

t.test('a version that was being unregistered finishes its job, and goes', async (t) => {
  const files = {
    ...pair('m'),
    ...version('m1', 'm', '1.0', 'v1', { before: 'await gate(context)' }),
  }
  const first = await start(t, [], { files })
  await first.calls('POST /models?url=m1')
  const { id } = (await first.predict('m', 'x', asJob)).body
  first.manage('DELETE', '/models/m/1.0').catch(() => {})
  await until(async () => (await first.versions('m')).length === 0)
  await first.calls('POST /models?url=m2')

  const next = await first.restart()
  t.strictSame([await next.says('m'), await next.versions('m')], ['v2', ['2.0']])
  t.equal((await jobResult(next, (await next.predict('m', 'x', asJob)).body.id)).text, 'v2')
  openGate(next, 'store/m1')
  t.equal((await jobResult(next, id)).text, 'v1')
  await until(async () => !(await next.scrape()).includes('model_version="1.0"'))
})
