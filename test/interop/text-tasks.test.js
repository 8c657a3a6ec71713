// Entities, answers and zero-shot labels, against transformers' pipelines.
import { existsSync, readFileSync } from 'node:fs'
import { basename, join } from 'node:path'
import t from 'tap'
import { withoutScores } from '../handlers/support/results.js'
import { largestDifference } from '../handlers/support/serve-models.js'
import { oneWorker, serve } from '../support/cli.js'
import { tempFolder } from '../support/files.js'
import { optimumPackages } from './support/generators.js'
import { run } from './support/programs.js'
import { referenceEnvironment, referencePython, references } from './support/python.js'

const folder = tempFolder(t, {})

async function casesOf(script, file, env) {
  const args = [join(references, 'run.py'), script, folder]
  await run(await referencePython(), args, { env: { ...referenceEnvironment, ...env } })
  return JSON.parse(readFileSync(join(folder, file), 'utf8'))
}

const casesByModel = {
  ...(await casesOf('question_answering.py', 'answers.json', {
    PYTHONPATH: await optimumPackages(),
  })),
  ...(await casesOf('text_tasks.py', 'expected.json')),
}

for (const [model, cases] of Object.entries(casesByModel)) {
  const sources = model.includes('/')
    ? [`hf://${model}`]
    : [model, `${model}-export`].map((name) => join(folder, name)).filter(existsSync)
  t.test(`${model} gives the pipeline's results`, async (t) => {
    // The cache goes with the test, since it takes gigabytes.
    const server = await serve(t, [...sources, ...oneWorker], { env: { HF_HOME: tempFolder(t) } })
    for (const name of sources.map((source) => basename(source))) {
      t.equal((await server.describe(name)).batching.joined, true, `${name} joins requests`)
      // All at once, so that they share runs.
      const responses = await Promise.all(
        cases.map(({ inputs, parameters }) => server.predict(name, { inputs, parameters })),
      )
      const differences = cases.map(({ parameters, result }, at) => {
        const [found, wanted] = [responses[at].body, result].map(withoutScores)
        t.strictSame(found.rest, wanted.rest, `${name}: case ${at}, ${JSON.stringify(parameters)}`)
        return largestDifference(found.scores, wanted.scores)
      })
      t.comment(`${name}: the largest difference in a score is ${Math.max(...differences)}`)
      t.ok(Math.max(...differences) < 1e-4, `${name}: the scores agree`, { differences })
    }
  })
}
