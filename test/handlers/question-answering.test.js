import t from 'tap'
import { call } from '../support/cli.js'
import { checkLoadErrors, hostModels } from './support/host-models.js'
import { checkRefusals, checkResult } from './support/results.js'
import { batchOf, form, serveModels, softmax } from './support/serve-models.js'
import { toyModel } from './support/text-models.js'
import { lookupModel, reader } from './support/token-models.js'

const server = await serveModels(t, 'question_answering', {
  plain: reader(),
  batched: { ...reader(), yaml: batchOf(3) },
  short: { ...reader(), yaml: 'handler: {maxLength: 12, maxWindows: 4}' },
})
const ask = async (context, parameters, question = 'good film') =>
  (await server.predict('plain', { inputs: { question, context }, parameters })).body

/** Of "good ... film" among this many other tokens. The question's own words must not count. */
const scoreAmong = (others) => softmax([5, 2, ...new Array(others + 1).fill(0)])[0] ** 2
const exact = { align_to_words: false }
const context = '😍 bad Good film'
const answer = { score: scoreAmong(2), start: 6, end: 15, answer: 'Good film' }

t.test('the answer is a part of the context, at a place that counts code points', async (t) => {
  const pair = { question: 'good film', context }
  const bodies = {
    'under inputs': { inputs: pair },
    bare: pair,
    'as a form': form(pair),
    'URL-encoded': new URLSearchParams(pair),
    'as a pair': { text: pair.question, text_pair: context },
  }
  for (const [way, body] of Object.entries(bodies))
    checkResult(t, (await server.predict('plain', body)).body, answer, way)
  const inQuery = await server.predict('plain?question=bad', context)
  checkResult(t, inQuery.body, answer, 'the question in the query')
})

t.test('a list gets a list', async (t) => {
  const other = { score: scoreAmong(0), start: 0, end: 9, answer: 'good film' }
  const pairs = [context, other.answer].map((it) => ({ question: 'bad', context: it }))
  checkResult(t, (await server.predict('plain', pairs)).body, [answer, other], 'of pairs')
  checkResult(t, await ask(context, {}, ['bad', 'cafe']), [answer, answer], 'of questions')
  checkResult(t, await ask([other.answer, context], {}, ['a', 'b']), [other, answer], 'of both')

  const inputs = [
    { name: 'input', datatype: 'BYTES', shape: [2, 2], data: pairs.flatMap(Object.values) },
  ]
  const url = `${server.inference}/v2/models/plain/infer`
  const [{ data }] = (await call(url, { method: 'POST', body: { inputs } })).body.outputs
  checkResult(t, data.map(JSON.parse), [answer, other], 'in Open Inference')
})

t.test("the pipeline's parameters apply", async (t) => {
  const cut = { score: scoreAmong(1), start: 0, end: 9, answer: 'good film' }
  checkResult(t, await ask('good films', exact), cut, 'align_to_words: false')
  const [ofBest, , ofOther] = softmax([5, 2, 0, 0])
  const whole = { score: ofBest * (ofBest + ofOther), start: 0, end: 10, answer: 'good films' }
  checkResult(t, await ask('good films'), whole, 'spans in the same words add up')

  const all = await ask('good film', { top_k: 9 })
  t.strictSame(
    all.map((it) => it.answer),
    ['good film', 'good', 'film'],
    'top_k',
  )
  t.not((await ask('good bad film', { max_answer_len: 2 })).answer, 'good bad film')
  t.equal((await ask('good bad film', { max_answer_len: 3 })).answer, 'good bad film')

  const none = { score: softmax([2, 0])[0] ** 2, start: 0, end: 0, answer: '' }
  checkResult(t, await ask('bad', { handle_impossible_answer: true }), none, 'no answer')
  t.equal((await ask('bad')).answer, 'bad')
})

t.test('a context of any length is read in windows that overlap', async (t) => {
  const edge = 'bad bad bad good film cafe cafe'
  const split = await ask(edge, { max_seq_len: 8, doc_stride: 0 }, 'bad')
  t.not(split.answer, 'good film', 'without overlap, no window has the answer')
  const found = await ask(edge, { max_seq_len: 8, doc_stride: 1 }, 'bad')
  checkResult(t, found, { score: scoreAmong(2), start: 12, end: 21, answer: 'good film' }, 'with')

  // Each filler differs, or their small scores would add up.
  const filler = Array.from({ length: 40_000 }, (_, n) => `😍${n}`).join(' ')
  const start = [...filler].length + 1
  t.match(await ask(`${filler} good film`), { start, end: start + 9, answer: 'good film' })
})

t.test('requests share a batch, and a bad one fails alone', async (t) => {
  const [one, other, bad] = await Promise.all(
    [{ question: 'bad', context }, { question: 'bad bad bad', context }, context].map((body) =>
      server.predict('batched', body),
    ),
  )
  t.equal((await server.describe('batched')).batching.joined, true)
  checkResult(t, [one.body, other.body], [answer, answer], 'their own answers')
  t.equal(bad.status, 400)
})

t.test('what cannot be applied is refused by name', async (t) => {
  const asking = (parameters, more) => ({ question: 'bad bad', context, ...more, parameters })
  const long = { question: 'bad '.repeat(6) }
  await checkRefusals(t, server, 'short', [
    [context, /Expected \{"question", "context"\}/],
    [{ question: 'bad' }, /Expected \{"question", "context"\}/],
    [['bad', context], /Expected \{"question", "context"\}/],
    [asking({}, { context: [context] }), /"question" must be a list of the same length/],
    [asking({}, { context: ' ' }), /The context is empty/],
    [asking({}, { question: ['bad', ''] }), /Item 1: The question is empty/],
    [asking({}, long), /question has 6 tokens.*max_seq_len of 12.*leaves it 5.*"truncate"/],
    [asking({ max_question_len: 1 }), /question has 2 tokens, and max_question_len is 1/],
    [asking({ doc_stride: 9, truncate: true }, { context: 'bad '.repeat(20) }), /doc_stride of 9/],
    [asking({ max_seq_len: 13 }), /max_seq_len is 13, but the model's limit is 12/],
    [asking({}, { context: 'bad '.repeat(20) }), /14 windows, and the limit is 4.*maxWindows/],
    [asking({ top_k: 101 }), /top_k must be .* at most 100/],
    [asking({ padding: 'max_length' }), /unknown key, "padding"/],
  ])
  const cut = await server.predict('short', asking({ truncate: true }, long))
  checkResult(t, cut.body, answer, 'a long question is cut when that is asked for')
})

t.test('a graph of fixed length, or with other names, gives the same', async (t) => {
  const tables = { a: { good: 5, '[CLS]': 2, other: 0 }, b: { film: 5, '[CLS]': 2, other: 0 } }
  const host = hostModels(t, 'question_answering', {
    fixed: reader({ length: 16 }),
    named: {
      ...reader(),
      onnx: lookupModel(tables),
      yaml: 'handler: {startOutput: a, endOutput: b}',
    },
  })
  for (const name of ['fixed', 'named'])
    checkResult(t, (await host.predict(name, { question: 'bad', context })).body, answer, name)
})

t.test('a model that does not fit fails the load', (t) => {
  const withCounts = { onnx: toyModel(['counts']), yaml: 'handler: {startOutput: counts}' }
  const padsLeft = { ...reader().files, 'tokenizer_config.json': { padding_side: 'left' } }
  return checkLoadErrors(t, 'question_answering', [
    [{ ...reader(), onnx: toyModel(['logits']) }, /no output named start_logits.*"startOutput"/],
    [{ ...reader(), ...withCounts }, /not one logit for each token/],
    [reader({ last: 'Softmax' }), /applied softmax to the output start_logits/],
    [{ ...reader(), files: padsLeft }, /padding_side must be "right"/],
  ])
})

t.test('a form may hold its parameters as JSON', async (t) => {
  const fields = form({ question: 'good film', context, parameters: '{"top_k": 2}' })
  t.equal((await server.predict('plain', fields)).body.length, 2)
})

t.test("an answer's score is no relevance", async (t) => {
  const body = { model: 'plain', query: 'good', documents: ['film'] }
  const { status, text } = await call(`${server.inference}/v1/rerank`, { method: 'POST', body })
  t.match([status, text], [400, /is for another task/])
})
