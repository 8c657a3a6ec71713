// `/metrics`: the built-in series, a metrics file, and what handlers report.
import { stringify } from 'yaml'
import { asMetrics, asOperations } from '../views.js'

const models = { meter: { handler: 'meter.py' } }
const ofModel = (name, unit, ...own) => ({ name, unit, dimensions: [...own, 'ModelName', 'Level'] })

const metricsFile = {
  dimensions: ['ModelName', 'Level', 'Hostname'],
  ts_metrics: {
    counter: [{ name: 'Requests4XX', unit: 'Count', dimensions: ['Level', 'Hostname'] }],
  },
  model_metrics: {
    counter: [
      ofModel('Calls', 'count'),
      ofModel('Colours', 'count', 'Colour'),
      ofModel('Rows', 'rows'),
      ofModel('Backwards', 'count'),
    ],
    gauge: [
      ofModel('Wait', 'ms'),
      ofModel('Held', 'kB'),
      ofModel('Full', 'percent'),
      { name: 'Depth', unit: 'items', dimensions: ['Shelf'] },
    ],
    histogram: [ofModel('Spread', 's')],
  },
}

/** Predicts twice, and waits for the metrics, which TorchServe reads from the worker's log. */
async function measure({ management, inference, metrics, until }, isCounted) {
  await management(null, 'POST /models?url=meter.mar&initial_workers=1')
  await inference('a handler that reports metrics', 'POST /predictions/meter')
  await inference(null, 'POST /predictions/meter/1.0')
  await inference(null, 'POST /predictions/absent')
  await until(async () => isCounted((await metrics(null, 'GET /metrics')).text))
}

export const metrics = {
  models,
  files: { 'metrics.yaml': stringify(metricsFile) },
  settings: { metrics_mode: 'prometheus', metrics_config: 'metrics.yaml' },
  async calls(server) {
    await measure(server, (text) => /^Spread_count.* 2/m.test(text) && /^Rows.* 10/m.test(text))
    const scrape = (name, query) =>
      server.metrics(name, `GET /metrics${query}`, { view: asMetrics })
    await scrape('every metric of the file', '')
    await scrape('two metrics by name', '?name[]=Calls&name[]=Wait')
    await scrape('a prefix of a name', '?name[]=Call')
    for (const line of ['GET /nowhere', 'GET /', 'OPTIONS /', 'GET /api-description']) {
      await server.metrics(line, line, { view: asOperations })
    }
  },
}

/** Each scrape that `until` makes is a request, so this count depends on how long it waited. */
function withoutScrapeCount(answer) {
  const { metrics: all, ...rest } = asMetrics(answer)
  for (const series of Object.keys(all.Requests2XX).filter((key) => key.includes('{'))) {
    all.Requests2XX[series] = '<number>'
  }
  return { ...rest, metrics: all }
}

export const detectedMetrics = {
  models,
  settings: {
    metrics_mode: 'prometheus',
    model_metrics_auto_detect: true,
    disable_system_metrics: false,
  },
  async calls(server) {
    await measure(server, (text) =>
      [/^Spread_count.* 2/m, /^Unlisted.* 2/m, /^MemoryUtilization/m].every((line) =>
        line.test(text),
      ),
    )
    await server.metrics('the default and the detected metrics', 'GET /metrics', {
      view: withoutScrapeCount,
    })
  },
}
