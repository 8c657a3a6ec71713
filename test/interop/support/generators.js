// Real generators as Optimum exports them, and what Python's transformers generates with each.
import { join } from 'node:path'
import { cached, run } from './programs.js'
import {
  hashOf,
  referenceEnvironment,
  referencePython,
  references,
  runReferences,
  uv,
} from './python.js'

const optimumPins = join(references, 'optimum.txt')

const generators = {
  distilgpt2: { repository: 'distilbert/distilgpt2', task: 'text-generation-with-past' },
  smollm2: { repository: 'HuggingFaceTB/SmolLM2-135M-Instruct' },
  't5-small': { repository: 'google-t5/t5-small', task: 'text2text-generation-with-past' },
}

/** A folder for `PYTHONPATH`. An environment of its own would need a second PyTorch. */
export function optimumPackages() {
  return cached(`optimum-${hashOf(optimumPins)}`, async (folder) => {
    const target = ['--python', await referencePython(), '--target', folder]
    await uv('pip', 'install', ...target, '--no-deps', '-r', optimumPins)
  })
}

/** The folder of Optimum's export of `distilgpt2` or `t5-small`. */
export function exportedGenerator(name) {
  const { repository, task } = generators[name]
  return cached(`export-${name}-${hashOf(optimumPins)}`, async (folder) => {
    const args = [join(references, 'export_generator.py'), repository, task, folder]
    const env = { ...referenceEnvironment, PYTHONPATH: await optimumPackages() }
    await run(await referencePython(), args, { env })
  })
}

/**
 * By generator, runs each `{ prompt }` or `{ messages }` alone, and adds `promptIds`, the new `ids`
 * (with the EOS, if one came), their `text`, and the smallest `margin` between the two best logits
 * of any step.
 */
export async function greedyReferences(t, casesByName, maxNewTokens) {
  const names = Object.keys(casesByName)
  const runs = names.map((name) => {
    const { repository } = generators[name]
    return [
      'generation.py',
      { 'request.json': { repository, cases: casesByName[name], maxNewTokens } },
    ]
  })
  const results = await runReferences(t, runs)
  return Object.fromEntries(names.map((name, at) => [name, results[at].expected]))
}
