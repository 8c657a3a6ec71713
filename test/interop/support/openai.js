// Makes the same calls with OpenAI's Python and Node clients, so that one test checks both.
import { join } from 'node:path'
import { clientEnvironment, clients, keys, runClient } from './clients.js'
import { nodeProgram, npmPackage, run } from './programs.js'

export function openAiPackage() {
  return npmPackage('openai', '7.79.0')
}

async function inNode(plan) {
  // The client needs a later Node than the server does.
  const [node, folder] = await Promise.all([nodeProgram(22), openAiPackage()])
  const args = [join(clients, 'openai-calls.js'), plan, folder]
  return JSON.parse((await run(node, args, { env: clientEnvironment })).stdout)
}

const runners = { Python: (plan) => runClient('openai_calls.py', plan), Node: inNode }

export const languages = Object.keys(runners)

/**
 * `calls` has `{ method, argument, key, file }` by name, where `method` is such as `embeddings.create`.
 * `file` is the path of one to upload.
 * Resolves with `{ result, error, tries }` by name. A page's or a stream's result is its items.
 */
export function callOpenAi(language, server, calls) {
  const url = `${server.inference}/v1`
  return runners[language](JSON.stringify({ url, key: keys.inference, calls }))
}
