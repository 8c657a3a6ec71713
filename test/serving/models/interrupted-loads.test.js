import t from 'tap'
import { serve } from '../../support/cli.js'
import { openApi } from '../../support/control.js'
import { modelFolder } from '../../support/files.js'
import { someOf } from '../../support/search.js'
import { models } from './contract-models.js'

const timeoutsMs = Array.from({ length: 12 }, (_, at) => 25 * (at + 1))

t.test('workers may be started and dropped at any point of their load', async (t) => {
  const server = await serve(t, openApi, { files: modelFolder('a', models.quick) })
  for (const ms of someOf(timeoutsMs)) {
    await server.manage('POST', `/models?url=a&initial_workers=3&startup_timeout=${ms / 1000}`)
    await server.manage('DELETE', '/models/a')
    await server.manage('POST', '/models?url=a&initial_workers=3&synchronous=false')
    t.equal((await server.manage('DELETE', '/models/a')).status, 200)
  }
  t.match(await server.stop(), { code: 0, stderr: /^$/ })
})
