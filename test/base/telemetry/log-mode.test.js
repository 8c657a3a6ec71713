import { chmodSync, readdirSync, readFileSync } from 'node:fs'
import { hostname } from 'node:os'
import { delimiter, join } from 'node:path'
import t from 'tap'
import { afterShell, call, runCli, serve, set, useGpus } from '../../support/cli.js'
import { metricValue, openApi, until } from '../../support/control.js'
import { tempFolder } from '../../support/files.js'

useGpus()

const stamp = /^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d,\d{3} /
const model = {
  'm/MAR-INF/MANIFEST.json': { model: { modelName: 'm', modelVersion: '1.0', handler: 'h.js' } },
  'm/h.js': `export default {
    handle: (requests, { metrics }) => requests.map(({ body }) => {
      console.log(String(body))
      metrics.counter('Faces', 2, { Camera: String(body) })
      metrics.gauge('Unlisted', 1)
      return 'ok'
    }),
  }`,
}
const scrapeWith = (server, name) =>
  until(async () => (await server.scrape()).includes(`\n${name}{`) && server.scrape())

/** A log file's lines, with what changes from run to run made constant. */
function linesOf(t, ...path) {
  const lines = readFileSync(join(...path), 'utf8').split('\n')
  t.equal(lines.pop(), '')
  t.strictSame(
    lines.filter((line) => !stamp.test(line)),
    [],
    `each line of ${path.at(-1)} has a time`,
  )
  return lines.map((line) =>
    line
      .replace(stamp, '')
      .replace(`#hostname:${hostname()},`, '#hostname:HOST,')
      .replace(/,timestamp:\d{10}$/, ',timestamp:T'),
  )
}

t.test("log mode writes TorchServe's five files, by the end of the shutdown", async (t) => {
  const smi = '#!/bin/sh\necho "0, 37, 1024, 4096"; echo "1, [N/A], 0, 4096"'
  const cwd = tempFolder(t, { ...model, 'bin/nvidia-smi': smi })
  chmodSync(join(cwd, 'bin/nvidia-smi'), 0o755)
  const env = { METRICS_LOCATION: 'figures', PATH: join(cwd, 'bin') + delimiter + process.env.PATH }
  const server = await serve(t, [...openApi, '--models', 'm'], { cwd, env })
  await server.predict('m?secret=1', 'front', { headers: { 'x-request-id': 'r1' } })
  await server.predict('m/1.0', 'a\nb\u2028|#x,y', { headers: { 'x-request-id': 'r,timestamp:1' } })
  await call(`${server.inference}/nope`)
  await scrapeWith(server, 'MemoryUsed')
  const scrape = await scrapeWith(server, 'GPUMemoryUsed')
  t.equal(metricValue(scrape, 'Faces', { Camera: 'front' }), 2, '/metrics works in log mode too')
  t.equal(metricValue(scrape, 'GPUUtilization', { DeviceId: '0' }), 37)
  t.equal(metricValue(scrape, 'GPUUtilization', { DeviceId: '1' }), undefined)
  t.equal((await server.stop()).code, 0)

  const has = (lines, wanted) =>
    t.ok(
      lines.some((line) => wanted.test?.(line) ?? line === wanted),
      String(wanted),
    )
  const access = linesOf(t, cwd, 'logs/access_log.log')
  has(access, /^- \/127\.0\.0\.1:\d+ "POST \/predictions\/m HTTP\/1\.1" 200 \d+$/)
  has(access, /"GET \/nope HTTP\/1\.1" 404 \d+$/)

  const ofServer = linesOf(t, cwd, 'figures/ts_metrics.log')
  const end = '|#hostname:HOST,timestamp:T'
  has(ofServer, `- Requests4XX.Count:1.0|#Level:Host${end}`)
  has(ofServer, `- ts_inference_requests_total.Count:1.0|#model_name:m,model_version:default${end}`)
  has(ofServer, `- GPUMemoryUtilization.Percent:25.0|#Level:Host,DeviceId:0${end}`)
  has(ofServer, /^- WorkerLoadTime\.Milliseconds:[\d.]+\|#WorkerName:W-9000-m_1\.0,Level:Host\|/)
  t.equal(new Set(ofServer.map((line) => line.split('.')[0])).size, 18, 'all but Requests5XX')

  const ofModels = linesOf(t, cwd, 'figures/model_metrics.log')
  const tail = (id) => `ModelName:m,Level:Model|#hostname:HOST,requestID:${id},timestamp:T`
  has(ofModels, `- Faces.Count:2.0|#Camera:front,${tail('null')}`)
  has(ofModels, `- Faces.Count:2.0|#Camera:a%0Ab%E2%80%A8%7C#x%2Cy,${tail('null')}`)
  t.strictSame(
    ofModels.filter((line) => line.includes('Time.ms')).map((line) => line.replace(/:[^|]+/, '')),
    ['r1', 'r,timestamp%3A1'].flatMap((id) =>
      ['Handler', 'Prediction'].map((name) => `- ${name}Time.ms|#${tail(id)}`),
    ),
  )

  const output = linesOf(t, cwd, 'logs/model_log.log')
  for (const text of ['front', 'a', 'b%E2%80%A8\\|#x,y'])
    has(output, new RegExp(`^\\[INFO \\] W-\\d+-m_1\\.0-stdout MODEL_LOG - ${text}$`))

  const all = linesOf(t, cwd, 'logs/ts_log.log')
  has(all, '[INFO ] main ortserve - Ready.')
  has(all, `[INFO ] main TS_METRICS - Requests4XX.Count:1.0|#Level:Host${end}`)
  has(all, /^\[INFO \] main ACCESS_LOG - .*nope/)
})

t.test('metrics.yaml replaces the list, and system_metrics_cmd the readers', async (t) => {
  const files = {
    ...model,
    'metrics.yaml': `
dimensions: [&level Level]
ts_metrics:
  counter:
    - {name: Requests2XX, unit: Calls, dimensions: [tier, box]}
    - {name: Requests5XX, unit: Count, dimensions: [box]}
  gauge:
    - {name: FanSpeed, unit: rpm, dimensions: [*level, Fan, Hostname]}
    - {name: MemoryUsed, unit: Megabytes, dimensions: [*level, Hostname]}
model_metrics:
  histogram:
    - {name: PredictionTime, unit: ms, dimensions: [model, *level]}
  counter:
    - {name: Faces, unit: count, dimensions: [ModelName, Camera]}`,
    'collect.py': `
import sys
print('Noise.dB:3|#Level:Host|#hostname:far,1')
print('nonsense')
print(f'FanSpeed.rpm:{sys.argv[1]}|#Level:Host,n:2|#hostname:far,1\\n\\n12:34{input()}')`,
    'p/MAR-INF/MANIFEST.json': { model: { modelName: 'p', modelVersion: '1.0', handler: 'h.py' } },
    'p/h.py': `
def handle(data, context):
    context.metrics.get_metric('Faces').add_or_update(3, ['p', 'back'])
    return data`,
  }
  const flags = set(
    'metrics_config=metrics.yaml',
    'metrics_mode=prometheus',
    'system_metrics_cmd=collect.py  1e3',
  )
  const env = { LOG_LOCATION: 'out' }
  const server = await serve(t, [...openApi, '--models', 'm', 'p', ...flags], { files, env })
  for (const body of ['front', 'front']) await server.predict('m', body)
  const scrape = await scrapeWith(server, 'FanSpeed')
  t.strictSame(scrape.match(/(?<=# TYPE )(?!ortserve_).*/g), [
    'Requests2XX counter',
    'Requests5XX counter',
    'FanSpeed gauge',
    'MemoryUsed gauge',
    'PredictionTime histogram',
    'Faces counter',
  ])
  const host = hostname()
  t.match(scrape, `unit: Calls\n# TYPE Requests2XX counter\nRequests2XX{tier="Host",box="${host}"}`)
  t.match(scrape, 'FanSpeed{Level="Host",Fan="2",Hostname="far"} 1000\n')
  t.match(scrape, `PredictionTime_count{model="m",Level="Model",Hostname="${host}"} 2\n`)
  t.match(scrape, `Faces{ModelName="m",Camera="front",Hostname="${host}"} 4\n`)
  t.equal(metricValue(scrape, 'Faces', { Camera: 'back' }), 3, 'Python handlers get the list')
  t.notMatch(scrape, /^(MemoryUsed|Requests5XX)\{/m)
  t.equal(metricValue(scrape, 'ortserve_requests_total', { model_name: 'm', outcome: 'ok' }), 2)

  await server.stop()
  const warnings = server.logs.filter(({ level }) => level === 'warn').map(({ msg }) => msg)
  const wanted = [
    /^metrics\.yaml:6: Requests5XX is left out of \/metrics\. Give it 2 dimensions/,
    /metric Unlisted: .* model_metrics_auto_detect=true/,
    /metric Noise .* List it under ts_metrics/,
    /^system_metrics_cmd printed a line that is not .*: nonsense$/,
  ]
  for (const pattern of wanted)
    t.equal(warnings.filter((it) => pattern.test(it)).length, 1, String(pattern))
  t.equal(warnings.length, wanted.length)
  t.strictSame(
    readdirSync(join(server.cwd, 'out')).filter((name) => name.endsWith('.log')),
    ['access_log.log', 'model_log.log', 'ts_log.log'],
  )
  t.notOk(
    readdirSync(server.cwd).includes('logs'),
    'prometheus, when chosen, means no metric files',
  )
})

t.test('a full disk and a folder that cannot be made do not stop serving', async (t) => {
  const flags = set('metrics_mode=log', 'disable_system_metrics=true')
  const server = await serve(t, [...openApi, '--ncs', '--models', 'm', ...flags], {
    files: { ...model, taken: '' },
    env: { METRICS_LOCATION: 'taken/metrics' },
    command: afterShell('ulimit -f 64'),
  })
  await server.logged(/^Cannot write .*ts_metrics\.log: ENOTDIR/)
  const isFull = ({ msg }) => /^Cannot write .*model_log\.log: EFBIG/.test(msg)
  await until(async () => (await server.predict('m', 'x'.repeat(5000))) && server.logs.some(isFull))
  t.equal((await server.predict('m', 'more')).text, 'ok')
  t.notMatch(await server.scrape(), /^MemoryUsed\{/m, 'the host is not read when that is off')
  t.equal((await server.stop()).code, 0)
  t.equal(server.logs.filter(isFull).length, 1)
})

t.test('a broken metrics.yaml stops the start', async (t) => {
  const cwd = tempFolder(t, { 'm.yaml': 'ts_metrics:\n  guage: []\n' })
  const { code, stderr } = await runCli(['serve', ...openApi, ...set('metrics_config=m.yaml')], {
    cwd,
  })
  t.equal(code, 1)
  t.match(stderr, /m\.yaml:2: not a valid metrics config/)
})
