"""Everyday words and phrases, which mean the same in every task."""


def _phrases(text: str) -> tuple[str, ...]:
    return tuple(phrase.strip() for phrase in text.split(","))


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


KEYWORDS = {
    "yes": _phrases(
        """yes, y, yeah, yea, yep, yup, sure, right, correct, exactly, indeed, of course, true,
        definitely, absolutely, certainly, i do, why not, 是, 是的, 对, 对的, 没错, 有, 要, 需要"""
    ),
    "no": _phrases("no, n, nope, nah, wrong, incorrect, false, 不, 不对, 否"),
    "not": _phrases(
        """not, not really, no more, without, except, excluding, exclude, minus, besides,
        apart from, aside from, away from, far from, outside of, outside the, anything but, any but,
        anywhere but, everything but, everywhere but, all but, than, other than, rather than,
        instead of, w/o, donot,
        dont, doesnt, didnt, isnt, arent, wasnt, aint, cant, cannot, couldnt, wont,
        wouldnt, shouldnt, mustnt, havent, hasnt, never, nothing, nowhere, hardly, hate, hates,
        dislike, dislikes, avoid, non, nor, neither, 不要, 不是, 不想, 不吃, 不喜欢, 没有, 除了,
        不带, 别, 没, 非, 讨厌, 以外, 之外, 除外"""
    ),
    "too": _phrases("too, overly, less, least, 太"),
    "above": _phrases(
        """over, above, more than, greater than, higher than, better than, later than, after, >,
        高于, 超过, 大于"""
    ),
    "below": _phrases(
        """under, below, less than, fewer than, lower than, cheaper than, earlier than, before, <,
        低于, 小于, 不到"""
    ),
    "at least": _phrases(
        """at least, at the least, at the earliest, minimum, min, no less than, not less than,
        no fewer than, or more, or above, or higher, or better, or over, or later, or up, and up,
        and above, and over, upwards, plus, +, ≥, 至少, 不低于, 以上"""
    ),
    "at most": _phrases(
        """at most, at best, at the most, at the latest, no later than, up to, maximum, max,
        no more than, not more than, within, by, until, or less, or fewer, or below, or under,
        or lower, or earlier, and under, and below, tops, ≤, 最多, 不超过, 不高于, 以下, 以内"""
    ),
    "if": _phrases("if, unless, in case, provided that, 如果, 要是, 除非"),
    "otherwise": _phrases(
        "otherwise, or else, failing that, second choice, settle for, 否则, 不然, 要不然"
    ),
    # These begin a new thought, and their "not" or "but" rules nothing out.
    "then": _phrases(
        "as long as, so long as, because, since, though, although, nothing but, not only, why dont"
    ),
    "any": _phrases(
        """any, anything, anywhere, whatever, whichever, wherever, either, both, all kinds of,
        all types of"""
    ),
    "indifferent": _phrases(
        """dontcare, not sure, dont know, do not know, dunno, idk, no idea, up to you, surprise me,
        dont need, do not need, no need, skip, with or without,
        随便, 都行, 都可以, 无所谓, 不限, 不需要, 不用"""
    ),
    # With a negation, each of these is "indifferent".
    "matter": _phrases(
        """matter, matters, care, mind, preference, preferences, important, fussed, fussy, bothered,
        picky, particular, specific, factor, issue, concern, object, needed, necessary, required,
        a must, essential"""
    ),
    "ok": _phrases(
        """ok, okay, k, good, great, fine, nice, cool, perfect, alright, all right, i see,
        sounds good, looks good, thats good, very good, that will do, ill take it, no problem,
        好, 好的, 可以, 行"""
    ),
    "thanks": _phrases("thanks, thank you, thank u, thx, ty, cheers, 谢谢, 多谢"),
    "hello": _phrases("hello, hi, hey, good morning, good afternoon, good evening, 你好, 您好"),
    "bye": _phrases("bye, goodbye, 再见, 拜拜"),
    # These end a dialogue only when they stand alone, unlike in "is there a bus stop?".
    "done": _phrases(
        """good night, see you, quit, exit, stop, thats all, that is all, that was all, thats it,
        that is it, that will be all, nothing else, nothing more, im done, i am done, have to go,
        got to go, gotta go, must go, need to go, have to leave, need to leave, want to leave,
        never mind, 退出, 我要走了"""
    ),
    "other": _phrases(
        """else, anything else, another, other, others, any other, alternative, different, next,
        not that, not this, dont like that, dont like it, dont like this, more options, 别的, 其他,
        其它, 另一, 换"""
    ),
    "repeat": _phrases("repeat, pardon, say that again, say again, come again, huh, 再说一遍"),
    "help": _phrases("help, options, choices, what do you have, what is there, 有哪些, 有什么"),
    "restart": _phrases("restart, start over, start again, reset, 重新开始"),
    "is it": _phrases(
        """is it, is that, is this, does it, does that, does this, do they, are they, has it,
        have they, 它"""
    ),
    "what": _phrases("what, whats, which, how, when, tell me, give me, 什么, 多少, 吗"),
    "first": _phrases("first, former, 第一"),
    "second": _phrases("second, latter, last, 第二"),
}
ARTICLES = words("a an the some any 的")
CURRENCIES = words("pounds dollars euros bucks $ £ € 元 块")
POLITE = words("please pls just maybe um uh well then 吧 的")
# Too common to be taken for a value, a part of one or a typo without further evidence.
ORDINARY = POLITE | words(
    """a about actually after again all also am an and are around as ask at be been before best
    better book but by can city could did do does eat find for from get give go going got had has
    have having he her here hes him his i id if ill im in instead is it its ive kind know let lets
    like look looking make me might more most much my need new none now of on one ones only or our
    out part people place places prefer quite rather really said say serve serves serving she shes
    should show side so some something somewhere sorry sort still take tell than that thats the
    their them there these they thing think this those time to today too town try up us use
    very wait want wanted was we were where while who why will with would you your
    我 想 一 个 家 找 在 有 了 吃 去 和 或 点"""
)
# What may stand before or after a value, and leave it a wish.
HARMLESS = (ORDINARY - words("had been was were out none wait")) | CURRENCIES
HARMLESS |= words(
    """acceptable allowed alternatively anyplace approximately arrive arrives arriving available
    awesome back believe between breakfast check choose close consider crave craving depart
    departing departs dine dining dinner direct down drive eating eats end enjoy exact excellent
    fairly fancy favorite favourite feel feeling finding finds fly flying free friend friendly
    friends full grab guess head heading hmm hoping however hungry ideally include included info
    information interested into leave leaves leaving listed listing listings locate located love
    lovely lunch many may meal mean menu mood must near nearby nearest needs offer offering offers
    oh okay per perhaps pick possible possibly preferably preferred pretty priced probably provide
    recommend relatively ride roughly same search searching section see seeking sell sells served
    someone someplace sound sounds specializes specifically stay style suggest thinking through
    tomorrow tonight towards travel traveling travelling trying type venue venues visit wanting
    wants wed whether willing wonderful work works
    请 帮 给 推 荐 下 些 们 分 钱 左 右 大 概 约 位 附 近 店 馆 餐 厅 地 方 菜 口 味
    从 到 出 发 →"""
)
