// Makes the calls of `support/openai.js` with OpenAI's Node client, and prints their outcomes.
import { createReadStream } from 'node:fs'
import { createRequire } from 'node:module'

const [plan, folder] = process.argv.slice(2)
const { OpenAI, APIError } = createRequire(`${folder}/`)('openai')
const { url, key: usualKey, calls } = JSON.parse(plan)

async function outcomeOf({ method, argument, key = usualKey, file }) {
  let tries = 0
  const counting = (...request) => {
    tries++
    return fetch(...request)
  }
  const path = method.split('.')
  const client = new OpenAI({ baseURL: url, apiKey: key, fetch: counting })
  const resource = path.slice(0, -1).reduce((it, name) => it[name], client)
  try {
    const response = await resource[path.at(-1)](
      file ? { ...argument, file: createReadStream(file) } : argument,
    )
    return {
      result: response[Symbol.asyncIterator] ? await Array.fromAsync(response) : response,
      tries,
    }
  } catch (error) {
    if (!(error instanceof APIError)) throw error
    const { status, code, type, message, requestID: requestId } = error
    return {
      error: { kind: error.constructor.name, status, code, type, message, requestId },
      tries,
    }
  }
}

const outcomes = {}
for (const [name, call] of Object.entries(calls)) outcomes[name] = await outcomeOf(call)
console.log(JSON.stringify(outcomes))
