import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync, utimesSync } from 'node:fs'
import { join } from 'node:path'
import { gunzipSync } from 'node:zlib'
import t from 'tap'
import { readMetricsConfig } from '../../../dist/src/base/config/metrics-config.js'
import { explain } from '../../../dist/src/base/core/errors.js'
import { hostUsageReader, usageSources } from '../../../dist/src/base/system/host-metrics.js'
import { sampleHost } from '../../../dist/src/base/telemetry/host-sampler.js'
import { RotatingFile } from '../../../dist/src/base/telemetry/rotating-file.js'
import { accessLine } from '../../../dist/src/base/telemetry/torchserve-lines.js'
import { FakeClock } from '../../support/clock.js'
import { isRunning, until } from '../../support/control.js'
import { tempFolder } from '../../support/files.js'

t.test('a log file is rotated by day and by size, and 30 are kept', async (t) => {
  const folder = tempFolder(t, { 'a.log': 'old\n' })
  const past = new Date(2020, 2, 4, 12)
  utimesSync(join(folder, 'a.log'), past, past)
  const clock = new FakeClock()
  const file = new RotatingFile({ folder, name: 'a', clock, warn: t.fail, rotateAtBytes: 10 })
  const unzipped = (name) => String(gunzipSync(readFileSync(join(folder, name))))
  await until(() => existsSync(join(folder, '.a.rotated')))
  t.equal(unzipped('a.04-Mar.log.gz'), 'old\n')
  for (let count = 0; count < 32; count++) {
    file.write(`line number ${count}`)
    await clock.advance(100)
  }
  file.write('last')
  await file.close()
  const kept = readdirSync(folder)
    .filter((name) => name.endsWith('.gz'))
    .map(unzipped)
  t.equal(kept.length, 30)
  t.ok(kept.includes('line number 31\n') && !kept.includes('old\n'))
  t.equal(readFileSync(join(folder, 'a.log'), 'utf8'), 'last\n')
})

t.test('a log file that could not be written is tried again', async (t) => {
  const folder = tempFolder(t)
  const path = join(folder, 'a.log')
  mkdirSync(path)
  const [clock, warnings] = [new FakeClock(), []]
  const file = new RotatingFile({ folder, name: 'a', clock, warn: (it) => warnings.push(it) })
  await until(() => warnings.length > 0)
  rmSync(path, { recursive: true })
  file.write('lost')
  await clock.advance(10_000)
  file.write('kept')
  await clock.advance(100)
  t.equal(await until(() => existsSync(path) && readFileSync(path, 'utf8')), 'kept\n')
  await file.close()
  t.equal(warnings.length, 1)
})

t.test("a client's path cannot forge an access line", async (t) => {
  t.equal(
    accessLine('undefined:undefined', 'GET /a"\u0085 HTTP/1.1', 404, 1.6),
    '/0.0.0.0:0 "GET /a%22%C2%85 HTTP/1.1" 404 2',
  )
})

t.test('the host is read at once and at each interval, whatever other sources do', async (t) => {
  const [clock, times, warnings] = [new FakeClock(), [], []]
  const stop = sampleHost({
    sources: [
      { subject: 'hung', read: () => new Promise(() => {}) },
      { subject: 'broken', read: () => Promise.reject(new Error(`at ${clock.now()}.`)) },
      { subject: 'sound', read: async () => [{ value: clock.now() }] },
    ],
    intervalMs: 60_000,
    clock,
    logger: { warn: (it) => warnings.push(it) },
    record: ({ value }) => times.push(value),
  })
  await clock.advance(179_999)
  t.strictSame(times, [0, 60_000, 120_000])
  t.strictSame(warnings, ['Cannot read broken: at 0.'])
  stop()
  t.equal(clock.pendingTimers, 0)
})

t.test("the CPU's load is that since the last reading", async (t) => {
  const files = {
    '/proc/stat': 'cpu  10 0 10 70 10 0 0 0 5 0\n',
    '/proc/meminfo': 'MemTotal:  4096 kB\nMemFree: 1 kB\nMemAvailable:  3072 kB\n',
  }
  const read = hostUsageReader(async (path) => files[path])
  const values = async () => Object.fromEntries((await read()).map((it) => [it.name, it.value]))
  t.hasStrict(await values(), { CPUUtilization: 20, MemoryUsed: 1, MemoryUtilization: 25 })
  files['/proc/stat'] = 'cpu  85 0 10 95 10 0 0 0 5 0\n'
  t.hasStrict(await values(), { CPUUtilization: 75 })
})

t.test("system_metrics_cmd's failures, and TorchServe's own collector", async (t) => {
  const folder = tempFolder(t, {
    'fails.cjs': 'console.error("trace\\nNo module named x"); process.exitCode = 3',
    'hangs.cjs':
      'require("fs").writeFileSync(__dirname + "/pid", String(process.pid)); setInterval(() => {}, 1000)',
  })
  const sources = (command, python = process.execPath) =>
    usageSources({ command, python, usesGpus: true, env: {} })
  const stopping = new AbortController()
  const read = (...args) => sources(...args)[0].read(stopping.signal, () => {})
  t.equal(sources('ts/metrics/metric_collector.py --gpu 1').length, 2)
  t.equal(sources('ts/metrics/metric_collector.py --gpu 0').length, 1)
  t.equal((await read('ts/metrics/metric_collector.py', 'no-python')).length, 7)
  await t.rejects(read('ts/metrics/mine.py'), /bad option: -m/)
  await t.rejects(read('a.py', join(folder, 'python')), /python failed with ENOENT/)
  await t.rejects(read(join(folder, 'fails.cjs')), /ended with 3\. No module named x$/)
  const hung = read(join(folder, 'hangs.cjs'))
  const pidFile = join(folder, 'pid')
  const pid = await until(() => existsSync(pidFile) && Number(readFileSync(pidFile, 'utf8')))
  stopping.abort()
  await t.rejects(hung)
  t.notOk(isRunning(pid))
})

t.test('metrics.yaml', async (t) => {
  const read = (text, more) =>
    readMetricsConfig({
      metrics_config: join(tempFolder(t, { 'm.yaml': text }), 'm.yaml'),
      ...more,
    })
  const gauges = (...items) =>
    `ts_metrics:\n  gauge:\n${items.map((it) => `    - ${it}\n`).join('')}`
  const faults = [
    ['', /m\.yaml: .* neither ts_metrics nor model_metrics/],
    ['a: [', /m\.yaml:1: not a valid metrics config/],
    ['model_metric:', /m\.yaml:1: .* Did you mean model_metrics\?/],
    ['ts_metrics:\n  summary: []', /:2: .* The keys are counter, gauge, histogram/],
    ['ts_metrics:\n  gauge:\n    name: A', /:2: .* ts_metrics.gauge must be a list/],
    [gauges('name: A'), /:3: .*gauge\[0\].unit must be one word or phrase, not blank/],
    [gauges('A'), /:3: .* must be a map, .* Its keys are name, unit, dimensions/],
    [gauges('{name: A, unit: b, dimensions: c}'), /:3: .*dimensions must be a list/],
    [gauges('{name: A, unit: b, dimensions: [[c]]}'), /:3: .*dimensions\[0\] must be one word/],
    [gauges('{name: “A”, unit: b}'), /:3: .* curly quotes/],
  ]
  for (const [text, pattern] of faults) t.match(await read(text).catch(explain), pattern)
  await t.rejects(readMetricsConfig({ metrics_config: 'absent.yaml' }), /Cannot read absent\.yaml/)

  const sloppy = gauges(
    '&first {name: QueueTime, unit: a, dimensions: [b, c]}',
    '{<<: *first, unit: 1.0}',
    '{<<: *first, name: CPUUtilisation}',
  )
  const { list, notes } = await read(
    `\ufeff${sloppy}model_metrics:\n  gauge:\n    - *first\n    - {name: a b, unit: c}`.replaceAll(
      '\n',
      '\r\n',
    ),
  )
  t.strictSame(list.server[0], {
    type: 'gauge',
    name: 'QueueTime',
    unit: '1.0',
    dimensions: ['b', 'c'],
  })
  t.equal(list.detectsOthers, false)
  t.match(
    notes.map(({ message }) => message),
    [
      /:3: QueueTime is listed again at .*:4, which wins/,
      /:5: the server does not measure CPUUtilisation\. Did you mean CPUUtilization\?/,
      /:8: QueueTime is left out of \/metrics: .*:4 has that name too/,
      /:9: a b is left out of \/metrics: in a name/,
    ],
  )
  const detecting = await read('ts_metrics:', { model_metrics_auto_detect: true })
  t.strictSame(
    detecting.list.model.map(({ name }) => name),
    ['HandlerTime', 'PredictionTime'],
  )
})
