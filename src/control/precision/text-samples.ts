// Inputs to calibrate and check a text model on, where the operator gives none.
import type { BuiltInHandler } from '../../base/core/handler-description.js'

/** Unlike in subject, tone, length and script. */
const texts = [
  'Thanks!',
  'how to reset a router password',
  'The film is a delight from start to finish, and the cast has never been better.',
  'Terrible service. We waited two hours, and the soup was cold.',
  'Maria Keller joined Siemens in Munich in 2019, after six years at the World Bank.',
  'Shares fell 4.2% on Monday, after the company cut its forecast for the third quarter.',
  'What is the boiling point of water at 3,000 metres?',
  'Preheat the oven to 180 °C. Whisk the eggs with the sugar until pale, fold in the flour, and bake for 25 minutes, or until a skewer comes out clean.',
  'for (const item of items) total += item.price * item.count // TODO: rounding',
  'The patient reported mild chest pain and shortness of breath. An ECG showed no abnormality, and she was discharged with a prescription for ibuprofen.',
  'lol this is the best thing ive seen all week 😂',
  'The tenant shall give the landlord at least thirty (30) days of written notice before leaving the premises.',
  'Der Zug nach Hamburg fährt heute von Gleis sieben und hat zehn Minuten Verspätung.',
  'La reunión se ha aplazado hasta el próximo jueves por la tarde.',
  '今天天气很好，我们去公园散步吧。',
  'I would not buy it again: the battery died within a week, and support never replied.',
  'Brazil beat Japan 2-1 in Tokyo, with a goal in the last minute of extra time.',
  'Photosynthesis turns light into chemical energy. In the first stage, pigments in the thylakoid membranes absorb photons and use their energy to split water, which releases oxygen. In the second, the Calvin cycle spends the ATP and NADPH that were made to fix carbon dioxide into sugars. The rate depends on light, on temperature and on how much carbon dioxide reaches the leaf, and whichever is scarcest sets the limit.',
  'ERROR 2024-03-11T08:15:02Z connection refused (host=db-2, port=5432), retrying in 5s',
  'A wonderful little hotel, with friendly staff and a lovely view of the harbour.',
  'She opened the letter, read it twice, and put it back in the drawer without a word. Outside, the rain had stopped, and somebody was calling a dog.',
  'The Roman Empire reached its greatest extent under Trajan, in the year 117.',
  'cheap flights london to new york in december',
  'Dear team, please find the revised schedule attached. Let me know by Friday if any of the dates do not suit you, and I will try to move them. Best regards.',
]

/** Request bodies. Undefined unless the handler reads text. */
export function textSamplesFor(handler: BuiltInHandler | undefined): unknown[] | undefined {
  if (handler?.input !== 'text') return undefined
  return texts.map((text, at) => {
    // After one token that differs, the rest would differ too.
    if (handler.output === 'generated-text')
      return {
        prompt: text.slice(0, text.length * 0.6).replace(/ \S*$/, ''),
        max_output_tokens: 1,
        temperature: 0,
      }
    const other = texts[(at + 1) % texts.length]
    if (handler.output === 'score')
      return { query: text.slice(0, 30), documents: [text, other], truncate: true }
    if (handler.tasks.includes('question-answering'))
      return { inputs: { question: 'What is it about?', context: text } }
    return { inputs: text, truncate: true }
  })
}
