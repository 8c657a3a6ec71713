// What a start does with what a kill cut short.

import t from 'tap'
import { openGate, until } from '../support/control.js'
import { asJob, jobResult } from '../support/workflows.js'
import { pair, start, version } from './support.js'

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
