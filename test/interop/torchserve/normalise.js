// Replaces what changes from one run to the next. A value of an unexpected form is left as it is.
import { hostname } from 'node:os'

const patterns = [
  [/[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}/g, '<uuid>'],
  [/127\.0\.0\.1:\d+/g, '<address>'],
  [/^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z$/, '<ISO time>'],
  [/^\d\d\/\d\d\/\d{4} \d\d:\d\d:\d\d$/, '<archiver time>'],
  [/^\w{3}, \d\d \w{3} \d{4} \d\d:\d\d:\d\d GMT$/, '<HTTP time>'],
  [new RegExp(`(?<=[Hh]ostname=")${hostname()}(?=")`, 'g'), '<host>'],
]
const numbersOfTheMoment = ['pid', 'memoryUsage']

export function normalise(answer, { folder, firstWorkerId }) {
  const workerNumber = (id) => `<worker ${id - firstWorkerId}>`
  const inText = (text) =>
    patterns
      .reduce((result, [pattern, name]) => result.replace(pattern, name), text)
      .replaceAll(folder, '<folder>')
      .replace(/(?<=W-)\d+/, workerNumber)

  function visit(value, key, parentKey) {
    if (numbersOfTheMoment.includes(key) && Number.isInteger(value)) return '<integer>'
    if (parentKey === 'workers' && key === 'id' && typeof value === 'string') {
      return workerNumber(value)
    }
    if (typeof value === 'string') return inText(value)
    if (Array.isArray(value)) return value.map((item) => visit(item, key))
    if (value === null || typeof value !== 'object') return value
    return Object.fromEntries(
      Object.entries(value).map(([name, item]) => [inText(name), visit(item, name, key)]),
    )
  }
  return visit(answer)
}
