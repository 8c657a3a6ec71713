import t from 'tap'
import { runCli, serve } from '../../support/cli.js'
import { tempFolder } from '../../support/files.js'
import { affine } from '../../support/graphs.js'
import { webHost } from '../../support/web-host.js'

t.test('it prints a table and a chart, or the same as JSON', async (t) => {
  const server = await serve(t, ['m.onnx'], {
    files: { 'm.onnx': affine(), 'row.json': { inputs: { x: [[1, 2, 3, 4]] } } },
  })
  const args = [
    'profile',
    `${server.inference}/predictions/m`,
    '--input',
    'row.json',
    '--concurrency',
    '1,3',
    '--requests',
    '12',
  ]
  const { levels, ...rest } = JSON.parse(
    (await runCli([...args, '--json'], { cwd: server.cwd })).stdout,
  )
  t.strictSame(rest, {})
  t.strictSame(
    levels.map(Object.keys),
    Array(2).fill(['concurrency', 'requests', 'failed', 'throughput', 'latencyMs']),
  )
  t.match(levels[1], {
    concurrency: 3,
    requests: 12,
    failed: 0,
    latencyMs: { mean: Number, p50: Number, p90: Number, p99: Number },
  })
  const { stdout } = await runCli([...args, '--latency-budget', '60000'], { cwd: server.cwd })
  t.match(stdout, /^ +3 +12 +0( +[\d.]+){5}$/m)
  t.match(stdout, /^ +3 {2}#+ [\d.]+ +#+ [\d.]+$/m)
  t.match(stdout, /With a p90 within 60000 ms: [\d.]+ a second/)
})

t.test('any server gets that many clients at once, and its failures are counted', async (t) => {
  const waiting = []
  const host = await webHost(t, {
    '/': async (request, response) => {
      waiting.push([String(Buffer.concat(await request.toArray())), response])
      if (waiting.length < 3) return
      for (const [body, it] of waiting.splice(0)) it.writeHead(body === 'bad' ? 500 : 200).end('no')
    },
  })
  const cwd = tempFolder(t, { 'lines.txt': 'a\r\nbad\r\nc\r\n' })
  const args = [
    '--input',
    'lines.txt',
    '--split',
    'line',
    '--concurrency',
    '3',
    '--requests',
    '9',
    '-H',
    'x-key: k',
    '--json',
  ]
  const { code, stdout, stderr } = await runCli(['profile', host.url, ...args], { cwd })
  t.hasStrict(JSON.parse(stdout).levels, [{ requests: 9, failed: 3 }])
  t.match({ code, stderr }, { code: 0, stderr: /Some requests failed. The first: 500 no/ })
  t.match(host.requests, {
    length: 9,
    0: { headers: { 'x-key': 'k', 'content-type': 'text/plain' } },
  })
})

t.test('a wrong URL, file or flag gets one clear message', async (t) => {
  const host = await webHost(t)
  const cwd = tempFolder(t, { a: 'a' })
  const profile = (...args) =>
    runCli(['profile', host.url, '--input', 'a', '--requests', '16', ...args], { cwd })
  const missing = await profile('--json')
  t.match(missing, { code: 1, stderr: /Every request failed. The first: 404/ })
  t.hasStrict(JSON.parse(missing.stdout).levels[0], {
    failed: 16,
    throughput: 0,
    latencyMs: { p50: null },
  })
  t.match(await profile('--input', 'b'), { code: 2, stderr: /Cannot read b/ })
  t.match(await profile('--concurrency', '1,x'), { code: 2, stderr: /whole number/ })
  await host.close()
  t.match(await profile(), { code: 1, stdout: '', stderr: /Cannot reach/ })
})
