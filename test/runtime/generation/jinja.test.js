import { readFileSync } from 'node:fs'
import t from 'tap'
import { strftime } from '../../../dist/handlers/text_generation/jinja/globals.js'
import { compileTemplate } from '../../../dist/handlers/text_generation/jinja/template.js'

// test/interop/chat-prompts.test.js holds these outputs to Python's.
const { variables, outputs } = JSON.parse(readFileSync(new URL('data/jinja.json', import.meta.url)))

t.test("a template's output is Python's", async (t) => {
  for (const [source, output] of Object.entries(outputs)) {
    t.equal(compileTemplate(source).render(variables), output, JSON.stringify(source))
  }
})

t.test('what fails in Python fails here', async (t) => {
  const failures = {
    '{{ nobody.name }}': /nobody is undefined/,
    "{{ 'a' + nobody }}": /nobody is undefined/,
    "{{ 'a' + 1 }}": /\+ cannot take str and int/,
    "{{ 1 < 'a' }}": /cannot order int and str/,
    '{{ 1 // 0 }}': /division by zero/,
    '{{ m | select | length }}': /no length of generator/,
    '{{ m.append(1) }}': /list has no append/,
    '{{ x.constructor.name }}': /str has no constructor/,
    '{% for a in none %}{% endfor %}': /cannot loop over None/,
    '{% set a, b = m %}': /cannot unpack 3 into 2/,
    '{% set x.a = 1 %}': /x is not a namespace/,
    '{% macro f() %}{% endmacro %}{{ f(a=1) }}': /f takes no argument a/,
    '{{ range(100001) | length }}': /over 100000/,
    "{{ '%s %s' % 'a' }}": /lacks an argument/,
    '{{ nobody | tojson }}': /nobody is undefined/,
  }
  for (const [source, message] of Object.entries(failures)) {
    const template = compileTemplate(source)
    t.throws(() => template.render(variables), message)
  }
})

t.test('what cannot be rendered as in Python is rejected at once, by name', async (t) => {
  const rejections = {
    'a\n{% if false %}\n{{ x | wordwrap }}{% endif %}': /line 3, the filter wordwrap is not/,
    "{{ m | map('pprint') }}": /the filter pprint is not/,
    "{{ m | selectattr('a', 'match', 'b') }}": /the test match is not/,
    '{{ x is filter }}': /the test filter is not/,
    '{{ x.casefold() }}': /the method casefold is not/,
    "{% include 'other' %}": /the tag include is not/,
    '{{ lipsum() }}': /the name lipsum is not/,
    "{{ strftime_now('%U') }}": /%U in strftime_now is not/,
    "{{ '\\N{DASH}' }}": /the escape \\N is not/,
    '{% break %}': /break is not directly in a loop/,
    '{% if x %}': /endif is missing/,
    '{% endfor %}': /endfor is out of place/,
    '{{ x y }}': /expected }}, but found y/,
    '{{ x': /expected }}, but found the end/,
  }
  for (const [source, message] of Object.entries(rejections)) {
    t.throws(() => compileTemplate(source), message)
  }
})

t.test('dates are written as strftime writes them', async (t) => {
  t.equal(
    strftime('%d %b %Y, %A %B %-d, %j %y %I %p, %F %T 100%%', new Date(2024, 2, 5, 0, 7, 9)),
    '05 Mar 2024, Tuesday March 5, 065 24 12 AM, 2024-03-05 00:07:09 100%',
  )
})
