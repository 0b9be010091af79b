/* `child` is a timer's first child and `next` its next sibling. `before` is its previous sibling,
 * or the parent of a first child. */
#include "gateway/net/timer_heap.h"

static kvg_timer *meld(kvg_timer *a, kvg_timer *b)
{
    if (a == NULL || b == NULL)
        return a != NULL ? a : b;
    kvg_timer *sooner = b->due_us < a->due_us ? b : a;
    kvg_timer *later = sooner == a ? b : a;
    later->before = sooner;
    later->next = sooner->child;
    if (later->next != NULL)
        later->next->before = later;
    sooner->child = later;
    return sooner;
}

static kvg_timer *meld_siblings(kvg_timer *first)
{
    kvg_timer *pairs = NULL;
    while (first != NULL) {
        kvg_timer *second = first->next;
        kvg_timer *rest = second != NULL ? second->next : NULL;
        kvg_timer *pair = meld(first, second);
        pair->next = pairs;
        pairs = pair;
        first = rest;
    }
    kvg_timer *root = NULL;
    while (pairs != NULL) {
        kvg_timer *rest = pairs->next;
        root = meld(root, pairs);
        pairs = rest;
    }
    return root;
}

kvg_timer *kvg_timer_heap_add(kvg_timer *root, kvg_timer *timer)
{
    timer->child = NULL;
    return meld(root, timer);
}

kvg_timer *kvg_timer_heap_remove(kvg_timer *root, kvg_timer *timer)
{
    kvg_timer *children = meld_siblings(timer->child);
    if (timer == root)
        return children;
    if (timer->before->child == timer)
        timer->before->child = timer->next;
    else
        timer->before->next = timer->next;
    if (timer->next != NULL)
        timer->next->before = timer->before;
    return meld(root, children);
}
