// TorchServe's answers on disk: one file for each deployment.
import { readFileSync, writeFileSync } from 'node:fs'
import { Document, parse, visit } from 'yaml'

const pathOf = (deployment) => new URL(`data/${deployment}.yaml`, import.meta.url)

export function readRecording(deployment) {
  return parse(readFileSync(pathOf(deployment), 'utf8'), { maxAliasCount: -1 })
}

export function writeRecording(deployment, answers) {
  // Equal sets of headers become one object, which YAML writes once.
  const headerSets = new Map()
  for (const answer of Object.values(answers).filter(({ headers }) => headers)) {
    const key = JSON.stringify(answer.headers)
    if (!headerSets.has(key)) headerSets.set(key, answer.headers)
    answer.headers = headerSets.get(key)
  }
  const document = new Document(answers, { anchorPrefix: 'headers' })
  document.commentBefore =
    " TorchServe 0.12.0's answers. `npm run record:torchserve` writes this file."
  visit(document, {
    Seq(_, list) {
      list.flow = list.items.every((item) => 'value' in item)
    },
  })
  writeFileSync(pathOf(deployment), document.toString({ lineWidth: 0, blockQuote: false }))
}
