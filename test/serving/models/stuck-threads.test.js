import { execFileSync } from 'node:child_process'
import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { call, serve } from '../../support/cli.js'
import { openApi, statesOf, until } from '../../support/control.js'
import { modelFolder } from '../../support/files.js'
import { affine, spin } from '../../support/graphs.js'

const turns = (count) => ({ inputs: { turns: count } })
const shortRun = turns(1)

/** A run that takes about this long, however fast the machine is. */
async function runLasting(server, wantedMs) {
  let fastestMs = Infinity
  for (let run = 0; run < 6; run++) {
    const { headers } = await server.predict('spin', turns(60))
    const [, ms] = /run;dur=([\d.]+)/.exec(headers.get('server-timing'))
    fastestMs = Math.min(fastestMs, Number(ms))
  }
  return turns(Math.ceil((60 * wantedMs) / fastestMs))
}

const start = (t, yaml = '') =>
  serve(t, [...openApi, '--models', 'spin', 'a.onnx'], {
    files: {
      'a.onnx': affine(),
      ...modelFolder('spin', {
        onnx: spin(),
        yaml: `responseTimeout: 0.3\nminWorkers: 1\n${yaml}`,
      }),
    },
  })

t.test('a thread inside a native run is set aside, and never ended', async (t) => {
  const server = await start(t)
  const longRun = await runLasting(server, 1200)
  t.match((await server.predict('spin', longRun)).body, { code: 500, detail: /responseTimeout/ })
  t.match(await statesOf(server, 'spin'), /^stuck/)
  t.equal((await server.predict('spin', shortRun)).status, 200)
  await until(async () => (await statesOf(server, 'spin')) === 'idle')

  t.equal((await server.predict('spin', longRun)).status, 500)
  t.match(await server.stop(), { code: 0, stderr: /^$/ }, 'nor at shutdown')
})

t.test('at the limit the model is down and says why, until a thread returns', async (t) => {
  const server = await start(t, 'maxStuckWorkers: 1')
  // After the timeout, a thread has one more second to return.
  await server.predict('spin', await runLasting(server, 3000))
  const rejected = await server.predict('spin', shortRun)
  t.match(rejected.body, { code: 503, detail: /maxStuckWorkers.*isolation: process/ })
  t.equal(await statesOf(server, 'spin'), 'stuck')
  t.equal((await call(`${server.inference}/ping`)).status, 500)
  t.match((await server.describe('spin')).fault, /stuck/)
  t.equal((await server.predict('a', { inputs: [[1, 2, 3, 4]] })).status, 200, 'others serve on')

  await until(async () => (await call(`${server.inference}/ping`)).status === 200)
  t.equal((await server.predict('spin', shortRun)).status, 200)
})

t.test("a thread that is blocked in the handler's own native call counts too", async (t) => {
  const handler = `import { readFileSync } from 'node:fs'
    export default { handle: ([{ body }]) => [body === 'block' ? readFileSync('fifo') : 'fine'] }`
  const server = await serve(t, ['m'], {
    files: modelFolder('m', { handler, yaml: 'responseTimeout: 0.3' }),
  })
  execFileSync('mkfifo', ['fifo'], { cwd: server.cwd })
  t.equal((await server.predict('m', 'block')).status, 500)
  await until(async () => (await statesOf(server, 'm')) === 'stuck,idle')
  t.equal((await server.manage('PUT', '/models/m?min_worker=1&synchronous=true')).status, 200)
  writeFileSync(join(server.cwd, 'fifo'), '')
  await until(async () => (await statesOf(server, 'm')) === 'idle')
})

t.test('a thread requires no ES module, since ending it meanwhile would abort', async (t) => {
  const handler = `import { createRequire } from 'node:module'
    export default { handle: () => [Object.keys(createRequire('/').cache)] }`
  const server = await serve(t, ['a'], { files: modelFolder('a', { handler }) })
  const { body } = await server.predict('a', '')
  t.match(body.filter((file) => file.includes('/dist/server/')).join(' '), /^\S+thread-entry\.cjs$/)
})
