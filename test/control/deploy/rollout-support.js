// Live versions, and candidates to roll out over them.
import { join } from 'node:path'
import t from 'tap'
import { serve } from '../../support/cli.js'
import { openApi } from '../../support/control.js'
import { answering, keepCalling, stageOf, submit, untilOver } from '../../support/deploying.js'
import { modelFolder, tempFolder } from '../../support/files.js'
import { affine } from '../../support/graphs.js'

export const effects = join(tempFolder(t), 'effects')
const refusing = "Object.assign(new Error('bad input'), { statusCode: 400 })"
const handlers = {
  live: `body === 'bad' ? ${refusing} : [1]`,
  good: `body === 'bad' ? ${refusing} : [2]`,
  broken: "new Error('no such column')",
  fussy: refusing,
  slow: 'delay(300, [2])',
  hung: 'new Promise(() => {})',
}
/** Each writes down the requests that it gets. */
const noting = (expression) => `
  import { appendFileSync } from 'node:fs'
  ${answering(`(appendFileSync(${JSON.stringify(effects)}, JSON.stringify(body) + '\\n'), ${expression})`)}`
const files = Object.assign(
  {
    'one.onnx': affine(),
    'two.onnx': affine({ scale: 3 }),
    'nan.onnx': affine({ scale: Number.NaN }),
  },
  ...Object.entries(handlers).map(([name, it]) =>
    modelFolder(name, { handler: noting(it), yaml: 'maxBatchDelay: 0' }),
  ),
)
const pythonModel = (name, result) =>
  modelFolder(name, {
    yaml: 'maxBatchDelay: 0\nminWorkers: 1\nown: {a: 1.0, 2: no, c: "no", d: 9007199254740993, e: , f: -.inf}',
    python: `
      def handle(data, context):
          if data is None: return None
          with open(${JSON.stringify(effects)}, 'a') as file:
              file.writelines('"%s"\\n' % row['body'] for row in data)
          return [${result} for row in data]`,
  })
Object.assign(
  files,
  pythonModel('py-live', '[1]'),
  pythonModel('py-nan', '[float("nan")]'),
  pythonModel('py-broken', 'row["missing"]'),
  pythonModel('py-good', 'repr(context.model_yaml_config["own"])'),
)
export const row = { inputs: { x: [[1, 2, 3, 4]] } }
/** On a busy machine, only a version that is slow on purpose should be too slow. */
export const lenient = { requests: 10, canary: [25, 100], maxLatencyRatio: 1000, maxSeconds: 600 }

/** Starts a server with these live models. `rollOut` deploys a candidate while requests come in. */
export async function serveLive(t, models, ...flags) {
  const server = await serve(t, [...openApi, ...flags, '--models', ...models], { files })

  async function rollOut(name, source, rollout, send = () => server.predict(name, row), more = {}) {
    const stop = keepCalling(send)
    const { id } = (await submit(server, { name, source, rollout, ...more })).body
    const report = await untilOver(server, id)
    const { result, summary } = stageOf(report, 'rollout')
    const counts = await stop()
    const steps = result.steps.map(({ kind, percent, faults }) => `${kind} ${percent} ${faults}`)
    return { report, steps, summary, counts, seen: Object.keys(counts).sort() }
  }

  return { server, rollOut }
}
