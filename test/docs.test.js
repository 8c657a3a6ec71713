import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { defaultMetricList } from '../dist/src/config/metric-list.js'
import { modelKeys } from '../dist/src/config/model-keys.js'
import { serverKeys } from '../dist/src/config/server-keys.js'
import { seriesDefinitions } from '../dist/src/telemetry/metrics.js'
import { projectRoot } from './support/files.js'

const page = (name) => readFileSync(join(projectRoot, 'docs', name), 'utf8')

/** The names in the first column of the tables under a heading. */
function namesUnder(text, heading) {
  const [section] = text.split(`\n## ${heading}\n`)[1].split('\n## ')
  const firstCells = section.match(/^\| `[^|]*/gm)
  return firstCells.flatMap((cell) => cell.match(/\w+/g)).sort()
}

t.test('the reference pages list exactly the keys and metrics that exist', async (t) => {
  const configuration = page('configuration.md')
  t.same(namesUnder(configuration, 'config.properties'), Object.keys(serverKeys).sort())
  t.same(namesUnder(configuration, 'model-config.yaml'), Object.keys(modelKeys).sort())
  const { server, model } = defaultMetricList
  const metrics = [...seriesDefinitions, ...server, ...model].map(({ name }) => name)
  t.same(namesUnder(page('monitoring.md'), 'Metrics'), metrics.sort())
})
