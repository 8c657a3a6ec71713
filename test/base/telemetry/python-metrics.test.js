import { hostname } from 'node:os'
import t from 'tap'
import { defaultMetricList } from '../../../dist/src/base/config/metrics-config.js'
import { Metrics } from '../../../dist/src/base/telemetry/metrics.js'
import { MemoryBudget } from '../../../dist/src/serving/scaling/memory-budget.js'

const host = hostname()
const defaults = { ModelName: 'm', Level: 'Model' }
const labels = `ModelName="m",Level="Model",Hostname="${host}"`

/** Feeds the metrics as a Python worker does. The expected texts are TorchServe 0.12's. */
function setUp(list = defaultMetricList) {
  const [lines, warnings] = [[], []]
  const metricLog = (line, value, ids) =>
    lines.push(line(value, 5000, ids).replace(`#hostname:${host}`, '#hostname:H'))
  const memory = new MemoryBudget({ totalBytes: 1e9, maxMessageBytes: 1, queueBytes: 1 })
  const metrics = new Metrics(list, { metricLog }, () => ({
    unfinishedJobs: {},
    plainDemand: 0,
    memory,
  }))
  const observe = (version) => {
    const status = () => ({ version, workers: [], queued: 0, running: 0 })
    const observer = metrics.observeModel('m', version, status, { warn: (it) => warnings.push(it) })
    const send = (type, name, value, unit = 'Count', labels = defaults, requestIds = 'a,b') =>
      observer.handlerMeasured({ type, name, value, labels, torchServe: { unit, requestIds } })
    return { observer, send }
  }
  return { metrics, lines, warnings, observe, ...observe('1.0') }
}

t.test('names, labels, help and buckets', async (t) => {
  const { metrics, lines, warnings, send } = setUp()
  send('counter', 'Calls', 2)
  send('counter', 'Calls', 2)
  send('gauge', 'Sz', 0.00001, 'Megabytes', { Kind: 'a b', ...defaults })
  send('counter', 'Err', 1, 'unit', { Level: 'Error' }, '')
  send('counter', 'constructor', 1, 'Count', {})
  send('histogram', 'Lat', 12345678.9, 'Milliseconds')
  send('counter', 'Own', 1, 'Count', { Hostname: 'mine' })
  const text = await metrics.render([])
  t.match(
    text,
    `# HELP Calls Torchserve prometheus counter metric with unit: Count\n# TYPE Calls counter\nCalls{${labels}} 4\n`,
  )
  t.match(text, `Sz{Kind="a b",${labels}} 0.00001\n`)
  t.match(text, `Err{Level="Error",Hostname="${host}"} 1\n`)
  t.match(text, `constructor{Hostname="${host}"} 1\n`)
  t.match(text, 'Own{Hostname="mine"} 1\n')
  t.equal(
    text.match(/(?<=^Lat_bucket.*le=")[^"]+/gm).join(' '),
    '0.005 0.01 0.025 0.05 0.075 0.1 0.25 0.5 0.75 1.0 2.5 5.0 7.5 10.0 +Inf',
  )
  t.strictSame(lines.slice(1, 6), [
    'Calls.Count:2.0|#ModelName:m,Level:Model|#hostname:H,requestID:a,b,timestamp:5',
    'Sz.Megabytes:1.0E-5|#Kind:a b,ModelName:m,Level:Model|#hostname:H,requestID:a,b,timestamp:5',
    'Err.unit:1.0|#Level:Error|#hostname:H,requestID:null,timestamp:5',
    'constructor.Count:1.0|#|#hostname:H,requestID:a,b,timestamp:5',
    'Lat.Milliseconds:1.23456789E7|#ModelName:m,Level:Model|#hostname:H,requestID:a,b,timestamp:5',
  ])
  t.strictSame(warnings, [])
})

t.test("BaseHandler's HandlerTime takes the place of the server's", async (t) => {
  const { metrics, lines, warnings, send, observer } = setUp()
  send('gauge', 'HandlerTime', 1.5, 'Milliseconds')
  observer.batchEnded(1, 9, { handlerMs: 7, workerMs: 8 })
  t.match(
    await metrics.render(['HandlerTime']),
    `unit: ms\n# TYPE HandlerTime gauge\nHandlerTime{${labels}} 1.5\n`,
  )
  t.strictSame(
    lines.map((line) => line.split('|')[0]),
    ['HandlerTime.ms:1.5', 'PredictionTime.ms:8.0', 'WorkerThreadTime.Milliseconds:1.0'],
  )
  t.strictSame(warnings, [])
})

t.test('a listed metric has the type, unit and label names of the list', async (t) => {
  const model = [{ type: 'counter', name: 'Listed', unit: 'count', dimensions: ['A', 'B'] }]
  const { metrics, warnings, send } = setUp({ server: [], model, detectsOthers: false })
  t.strictSame(metrics.list.model, model)
  send('gauge', 'Listed', 3, 'Milliseconds')
  send('gauge', 'HandlerTime', 1)
  t.match(
    await metrics.render([]),
    `unit: count\n# TYPE Listed counter\nListed{A="m",B="Model",Hostname="${host}"} 3\n`,
  )
  t.strictSame(warnings, [], 'an unlisted HandlerTime is left out in silence')
})

t.test(
  'what would break a scrape is left out of it, with one warning, and is still logged',
  async (t) => {
    const { metrics, lines, warnings, send } = setUp()
    send('counter', 'Calls', 1)
    const cases = [
      [['counter', 'with space', 1], /only letters/],
      [['counter', 'A', 1, 'Count', { 'a-b': 'c' }], /label "a-b"/],
      [['histogram', 'B', 1, 'Count', { le: 'c' }], /keeps the label "le"/],
      [['gauge', 'QueueTime', 1], /clashes with QueueTime/],
      [['gauge', 'ortserve_workers', 1], /are the server's/],
      [['counter', 'Calls', 1, 'Count', {}], /has 3 labels .*, not 1/],
    ]
    for (const [sample] of [...cases, ...cases]) send(...sample)
    t.equal(warnings.length, cases.length)
    t.match(
      warnings,
      cases.map(([, pattern]) => pattern),
    )
    t.equal(lines.length, 1 + 2 * cases.length)
    send('counter', 'Down', -1)
    send('gauge', 'Lost', Number.NaN)
    t.match(warnings.slice(-2), [/cannot go down/, /finite number/])
    t.notMatch(await metrics.render([]), /space|^[AB][{_]|Down|Lost|^QueueTime\{Model/m)
  },
)

t.test('series are bounded, and last as long as a version that uses them', async (t) => {
  const { metrics, warnings, observe, observer, send } = setUp()
  const second = observe('2.0')
  for (let id = 0; id < 1001; id++) send('counter', 'Each', 1, 'Count', { id })
  second.send('counter', 'Each', 1, 'Count', { id: 0 })
  const series = async () => (await metrics.render(['Each'])).match(/^Each.*/gm)
  t.equal((await series()).length, 1000)
  t.match(warnings, [/1000 series/])
  observer.close()
  t.strictSame(await series(), [`Each{id="0",Hostname="${host}"} 2`])
  second.observer.close()
  second.send('counter', 'Each', 1, 'Count', { id: 0 })
  t.equal(await metrics.render(['Each']), '')
})
