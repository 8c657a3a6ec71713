import { readdirSync, readFileSync, statSync } from 'node:fs'
import { join } from 'node:path'
import { serve } from '../../support/cli.js'
import { modelFolder, projectRoot } from '../../support/files.js'

export const fixtures = join(projectRoot, 'test/runtime/generation/models')

/** By model: prompts, and the 24 tokens that transformers continues them with. */
export const expected = JSON.parse(readFileSync(join(fixtures, 'expected.json'), 'utf8'))

export function fixtureFiles(fixture) {
  const names = readdirSync(join(fixtures, fixture), { recursive: true })
  const paths = names.map((name) => [name, join(fixtures, fixture, name)])
  const files = paths.filter(([, path]) => statSync(path).isFile())
  return Object.fromEntries(files.map(([name, path]) => [name, readFileSync(path)]))
}

/** A copy of a fixture in the model store. A file that is `undefined` is left out. */
export function generator(name, fixture, { handler = 'text_generation', yaml, files } = {}) {
  const kept = Object.entries({ ...fixtureFiles(fixture), ...files }).filter(([, it]) => it)
  return modelFolder(`store/${name}`, { handler, yaml, files: Object.fromEntries(kept) })
}

export function serveStore(t, files, args = []) {
  const flags = ['--model-store', 'store', '--models', 'all', '--disable-token-auth']
  return serve(t, [...flags, '--enable-model-api', ...args], { files })
}

export function jsonLines(text) {
  return text
    .trimEnd()
    .split('\n')
    .map((line) => JSON.parse(line))
}

/** A fixture's id for a token, as its tokenizer.json spells it. */
export function tokenId(fixture, token) {
  const { model, added_tokens } = JSON.parse(fixtureFiles(fixture)['tokenizer.json'])
  return model.vocab[token] ?? added_tokens.find(({ content }) => content === token).id
}
